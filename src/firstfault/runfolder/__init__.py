"""The run folder's format, and its readers."""
