"""Trace NaN and Inf from the operator that made them to where they do harm."""
