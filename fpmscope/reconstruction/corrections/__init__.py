"""Corrections of raw frames that self-calibration estimates: tone curve, Bayer, stray light."""
