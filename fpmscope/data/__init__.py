"""Captures, results, reports and events in memory. No module here reads or writes a file."""
