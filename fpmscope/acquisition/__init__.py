"""Plan and run a capture."""
