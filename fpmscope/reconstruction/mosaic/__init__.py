"""Join solved tiles into one image with one continuous phase."""
