"""Penalised regression."""
