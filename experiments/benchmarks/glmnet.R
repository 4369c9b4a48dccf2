# Time glmnet or cv.glmnet for worker.py. Both files are raw doubles.
# In: y, 100 penalties, X by columns. Out: the median seconds, then the path's coefficients.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
n <- as.integer(args[3])
p <- as.integer(args[4])
source <- file(args[1], "rb")
y <- readBin(source, "double", n)
penalties <- readBin(source, "double", 100)
X <- matrix(readBin(source, "double", n * p), n, p)
close(source)

fit_once <- if (args[5] == "cv") {
  function() cv.glmnet(X, y)$glmnet.fit
} else {
  function() glmnet(X, y, lambda = penalties, standardize = FALSE, thresh = as.numeric(args[5]))
}
set.seed(1)
fit <- fit_once()
seconds <- vapply(seq_len(as.integer(args[6])), function(i) {
  start <- Sys.time()
  fit_once()
  as.numeric(Sys.time() - start, units = "secs")
}, 0)
writeBin(c(median(seconds), as.vector(as.matrix(fit$beta))), args[2])
