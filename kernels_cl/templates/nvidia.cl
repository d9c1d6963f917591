// NVIDIA's OpenCL compiler takes PTX, so with these names of prelude.cu it builds the tensor-core kernels too.

#if __CUDA_ARCH__ >= 800
FUNCTION void start_copy(LOCAL uint4* to, const GLOBAL void* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"((uint)(size_t)to), "l"((u64)from) : "memory");
}
#endif
