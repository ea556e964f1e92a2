"""Self-calibration: estimate the system model from the frames, on a few small patches."""
