"""Rows that do not fit on one device, reduced to their moments."""
