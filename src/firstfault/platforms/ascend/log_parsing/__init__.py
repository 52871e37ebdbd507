"""Assemble the matched log lines into one record for each failed task."""
