"""Vendor-neutral findings from a run folder."""
