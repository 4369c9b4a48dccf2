"""Sparse PCA, sparse ICA and thresholded covariances."""
