"""GPU kernels in OpenCL C, and the Python that specializes them. A prelude makes the same text CUDA."""
