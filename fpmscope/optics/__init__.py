"""Geometry, the pupil and the forward model, shared by the solver, the mock rig and training."""
