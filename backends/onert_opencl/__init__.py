"""The opencl backend: the shared GPU kernels on any OpenCL 1.2 device."""
