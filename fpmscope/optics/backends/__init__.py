"""The solver's inner loops: FFTs and all in-place updates, but no schedule."""
