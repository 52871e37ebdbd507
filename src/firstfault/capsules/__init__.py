"""Capsules: one kernel launch, saved with its code and inputs so that it can be replayed alone.

format     the folder and its manifest
request    which launches a run should capture
taken      what the recorder captured
contents   the buffers as arrays and .npy files
agreement  comparison of two replays' outputs
upstream   the last writer of each input
"""
