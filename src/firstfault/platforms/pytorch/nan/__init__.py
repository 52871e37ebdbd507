"""Explain the NaN and Inf values that the processes of a run recorded."""
