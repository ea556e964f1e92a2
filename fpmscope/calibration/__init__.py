"""Measure the parameters of a rig, one step at a time."""
