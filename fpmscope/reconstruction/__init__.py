"""Turn a capture into a result."""
