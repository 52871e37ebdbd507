"""Find races between streams, queues and the host in the recorder's order log. CUDA and OpenCL share all of it."""
