// The names of prelude.cl, for CUDA. It includes no header, so NVRTC alone can build it.

typedef signed char i8;
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef long long i64;
typedef unsigned long long u64;

#ifdef ALL_REGISTERS
#define ENTRY(threads) extern "C" __global__ void __launch_bounds__(threads, 1)
#else
#define ENTRY(threads) extern "C" __global__ void __launch_bounds__(threads)
#endif
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define RESTRICT __restrict__
#define LOCAL_MEMORY(name, chunks) extern __shared__ __align__(1024) uint4 name[]
#define UNROLL _Pragma("unroll")
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define BARRIER() __syncthreads()
#define MAD fmaf
#define as_float(bits) __uint_as_float(bits)
#define as_uint(value) __float_as_uint(value)

// From sm_90 on, a kernel starts while the one before it still runs. Up to here it may touch only constants.
FUNCTION void AWAIT_INPUTS() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

FUNCTION int clz(int x) { return __clz(x); }
FUNCTION i64 clz(i64 x) { return __clzll(x); }

FUNCTION float half_to_float(uint bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((ushort)bits));
    return value;
}

FUNCTION uint floats_to_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint both;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
#else
    ushort first, second;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(first) : "f"(low));
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(second) : "f"(high));
    return first | (uint)second << 16;
#endif
}

FUNCTION int dot_int8(uint a, uint b, int total) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b));
    return total;
}

FUNCTION int dot_uint8(uint a, uint b, int total) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b));
    return total;
}

#if __CUDA_ARCH__ >= 800
FUNCTION uint local_address(const uint4* pointer) { return (uint)__cvta_generic_to_shared(pointer); }

FUNCTION void start_copy(uint4* to, const void* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(local_address(to)), "l"(from) : "memory");
}
#endif
