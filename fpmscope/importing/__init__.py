"""Turn other programs' frames into a capture."""
