// What CUDA C++ has built in. Kernels and the simulator both include it; it includes nothing, to compile quickly.

struct uint3 { unsigned x, y, z; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

// The addresses of an instruction's operands, in the order in which its PTX text names them.
struct Operands {
    void* const* at;
    int count;
    template <class T> T& get(int k) const;
};
enum Element { f16, s8, u8 };

extern "C" {
void* shared_memory();
unsigned long long __cvta_generic_to_shared(const void*);
void __syncthreads();
void shuffle_xor(unsigned mask, void* value, int size, int lanes);
// See INSTRUCTIONS in ptx.py.
void ptx_widen(Operands), ptx_narrow(Operands), ptx_dp4a(Operands, Element a, Element b);
void ptx_mma(Operands, int rows, int depth, Element a, Element b);
void ptx_load_matrices(Operands, bool transposed);
void ptx_copy(Operands), ptx_commit_copies(Operands), ptx_await_copies(Operands), ptx_fence_proxy(Operands);
void ptx_wgmma(Operands, int columns, Element a, Element b);
void ptx_fence_sums(Operands), ptx_commit_products(Operands), ptx_await_products(Operands);
void ptx_await_grid(Operands), ptx_hint(Operands);
}

#ifndef SIMULATOR
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;

#define __device__
#define __forceinline__ inline
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define __float_as_uint(value) __builtin_bit_cast(unsigned, (float)(value))
#define fmaf __builtin_fmaf

// As macros these would be stored member by member, and escape the check of a vector's alignment.
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lanes) {
    shuffle_xor(mask, &value, sizeof value, lanes);
    return value;
}

#define EXTREMES(T) \
    inline T min(T a, T b) { return b < a ? b : a; } \
    inline T max(T a, T b) { return a < b ? b : a; }
EXTREMES(int) EXTREMES(unsigned) EXTREMES(long long) EXTREMES(unsigned long long)

#define UNARY(name) inline float name(float x) { return __builtin_##name##f(x); }
#define BINARY(name) inline float name(float x, float y) { return __builtin_##name##f(x, y); }
UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(tanh) UNARY(erf) UNARY(sin) UNARY(cos)
UNARY(floor) UNARY(trunc) UNARY(rint) UNARY(fabs) BINARY(pow) BINARY(fmod)
#undef EXTREMES
#undef UNARY
#undef BINARY
#endif
