"""From the lines that the log scan matched to one account of each failed task."""
