"""The working-set proximal-gradient solver, its losses and penalties, and its derivative."""
