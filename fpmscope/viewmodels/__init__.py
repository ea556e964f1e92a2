"""The window's display state and background jobs, without Qt."""
