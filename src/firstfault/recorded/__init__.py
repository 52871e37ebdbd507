"""Findings from a run folder that hold for any vendor."""
