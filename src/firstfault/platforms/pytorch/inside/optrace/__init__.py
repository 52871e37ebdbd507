"""`run --trace`: write a fingerprint of every value, and which values it was made from."""
