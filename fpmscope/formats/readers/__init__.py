"""Read the frames and tables that other programs saved."""
