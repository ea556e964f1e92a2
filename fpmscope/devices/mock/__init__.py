"""A simulated microscope, which the real drivers and the real sequencer run against."""
