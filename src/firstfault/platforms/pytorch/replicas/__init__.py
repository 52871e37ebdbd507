"""Find DDP replicas that have drifted apart, from the fingerprints that each rank wrote."""
