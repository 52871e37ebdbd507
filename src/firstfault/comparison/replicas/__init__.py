"""`compare --each`: compare the replicas of each work unit with each other, without a reference."""
