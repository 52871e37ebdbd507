"""Interpret what `run --guard` found on CUDA; native/recorder/cuda/checks/guard records it.

zones        the recorder's reports, joined for each broken zone
culprits     which launches can have broken one
overruns     those as events and warnings
"""
