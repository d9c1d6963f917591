"""The register family: tiles of wide vectors and no local memory, for CPUs and for mobile GPUs."""
