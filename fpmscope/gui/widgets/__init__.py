"""Widgets that depend on neither the window nor the session."""
