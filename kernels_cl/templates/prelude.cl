// What the kernels need from OpenCL C 1.2. prelude.cu defines the same names for CUDA.

// Fusing only where MAD says so keeps float results that are then rounded to integers equal on all devices.
#pragma OPENCL FP_CONTRACT OFF

typedef char i8;
typedef long i64;
typedef ulong u64;

#define ENTRY(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define RESTRICT restrict
#define LOCAL_MEMORY(name, chunks) __local uint4 name[chunks]
#define UNROLL _Pragma("unroll")
#define THREAD ((uint)get_local_id(0))
#define BLOCK ((uint)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define AWAIT_INPUTS()
#define MAD fma
#define make_uint2(x, y) (uint2)(x, y)
#define make_uint4(x, y, z, w) (uint4)(x, y, z, w)

FUNCTION float half_to_float(uint bits) {
    ushort stored = (ushort)bits;
    return vload_half(0, (const __private half*)&stored);
}

FUNCTION uint floats_to_halves(float low, float high) {
    uint stored;
    vstore_half2_rte((float2)(low, high), 0, (__private half*)&stored);
    return stored;
}

// total + the products of four source bytes with four signed weight bytes.
#if defined(cl_nv_pragma_unroll) && defined(HAS_DP4A)
#define DOT_OF(name, bytes, ptx) FUNCTION int name(uint a, uint b, int total) { \
    asm("dp4a." ptx ".s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b)); \
    return total; \
}
#elif defined(__opencl_c_integer_dot_product_input_4x8bit)
#define DOT_OF(name, bytes, ptx) FUNCTION int name(uint a, uint b, int total) { \
    return total + dot(bytes(a), as_char4(b)); \
}
#else
#define DOT_OF(name, bytes, ptx) FUNCTION int name(uint a, uint b, int total) { \
    int4 products = convert_int4(bytes(a)) * convert_int4(as_char4(b)); \
    return total + products.x + products.y + products.z + products.w; \
}
#endif
DOT_OF(dot_int8, as_char4, "s32")
DOT_OF(dot_uint8, as_uchar4, "u32")
