"""Explain an out-of-memory error: its kind, who holds the memory, and what to do."""
