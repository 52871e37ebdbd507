"""Plain data types, which import nothing else from firstfault."""
