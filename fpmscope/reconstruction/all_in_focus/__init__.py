"""An image of a thick sample that is in focus everywhere, and its depth map."""
