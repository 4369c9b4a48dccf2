"""Canonical correlation analysis: classical, sparse, and the penalised matrix decomposition."""
