"""Join the overlapping fields of a scan into one mosaic."""
