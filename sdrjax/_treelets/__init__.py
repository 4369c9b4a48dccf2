"""Treelets: the tree, and what is estimated with it."""
