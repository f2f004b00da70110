"""Runs as events in one SQLite file, and what is read back from them."""
