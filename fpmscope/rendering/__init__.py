"""Turn arrays into display images and plots."""
