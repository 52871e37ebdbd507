"""Run one trial and classify its outcome, locally or on a cluster."""
