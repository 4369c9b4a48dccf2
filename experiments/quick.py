"""The quick mode, which QUICK=1 turns on: every table gets one row, from two draws."""

import os

IS_QUICK = bool(os.environ.get("QUICK"))


def cases(values, index=0):
    """All of the values as a list; in the quick mode, only the one at ``index``."""
    return [list(values)[index]] if IS_QUICK else list(values)


def draws(count):
    return 2 if IS_QUICK else count
