"""Simulation studies: running replicates, and summarising them."""
