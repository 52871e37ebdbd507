"""Fingerprint DDP's parameters now and then, for `replicas/` outside to compare across ranks."""
