"""Capsules: one kernel launch, saved with its code and inputs so that it can be replayed alone."""
