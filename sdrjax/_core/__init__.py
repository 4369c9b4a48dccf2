"""Input, status, linear algebra, moments and cross-validation: what every estimator shares."""
