"""Pack, replay and check capsules."""
