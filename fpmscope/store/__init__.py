"""Captures and results in OME-Zarr."""
