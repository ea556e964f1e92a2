"""Segment, weigh and track cells in reconstructed phase images."""
