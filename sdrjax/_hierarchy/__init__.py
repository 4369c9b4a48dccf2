"""Hierarchical selection: a dictionary that grows from the terms it selects."""
