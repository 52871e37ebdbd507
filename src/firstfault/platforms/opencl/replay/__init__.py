"""OpenCL capsules."""
