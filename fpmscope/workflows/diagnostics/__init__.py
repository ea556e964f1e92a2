"""Checks of the computer, the devices and the light path."""
