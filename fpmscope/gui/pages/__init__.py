"""The window's pages, which `table` lists, and their panels."""
