"""Decode a failing AI Core's report: its error types, registers and pc."""
