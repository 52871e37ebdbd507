"""Record an out-of-memory error, and find what holds the memory."""
