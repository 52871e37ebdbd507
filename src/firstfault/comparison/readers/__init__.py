"""Open files, folders and in-memory objects as named entries."""
