"""Observe the values between operators without a dispatch mode, and summarise each in one pass on its device."""
