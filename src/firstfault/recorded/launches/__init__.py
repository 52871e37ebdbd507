"""Find launches that gave another output from equal inputs, in the traces of OpenCL and CUDA programs."""
