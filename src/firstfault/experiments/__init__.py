"""Rerun a command to measure an intermittent failure and find its trigger.

A search decides only from the saved trials, so resuming is running it again.
"""
