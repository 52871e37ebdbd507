"""CUDA capsules."""
