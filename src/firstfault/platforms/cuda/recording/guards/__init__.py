"""Interpret what `run --guard` found on CUDA; native/recorder/cuda/checks/guard records it."""
