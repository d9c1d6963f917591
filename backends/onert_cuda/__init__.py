"""The cuda backend: the shared GPU kernels and tensor-core ones, replayed as a CUDA graph."""
