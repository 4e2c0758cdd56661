"""What the guardian remembers: one SQLite file and a log."""
