"""Drivers for the camera, the LED board and the stage, and the mock rig."""
