
// What the register family adds to the prelude. Vectors need only their elements' alignment.

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define NO_UNROLL _Pragma("unroll 1")
// Not fma(), which is a slow routine on devices without the instruction.
#define ACCUMULATE(sum, a, b) { _Pragma("OPENCL FP_CONTRACT ON") sum += (a) * (b); }

#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
// On CPUs the built-in functions are library code, which takes longer to inline than the kernel takes to compile.
#define UNALIGNED(type, n) typedef type##n unaligned_##type##n __attribute__((aligned(1)));
#define ALL_UNALIGNED(type) UNALIGNED(type, 2) UNALIGNED(type, 4) UNALIGNED(type, 8) UNALIGNED(type, 16)
ALL_UNALIGNED(char) ALL_UNALIGNED(uchar) ALL_UNALIGNED(short) ALL_UNALIGNED(int) ALL_UNALIGNED(long) ALL_UNALIGNED(float)
#define VLOAD(space, type, n, from) (*(const space JOIN(unaligned_, JOIN(type, n))*)(from))
#define VSTORE(space, type, n, to, value) (*(space JOIN(unaligned_, JOIN(type, n))*)(to) = (value))
#define CONVERT(type, n, value) __builtin_convertvector(value, JOIN(type, n))
#else
#define VLOAD(space, type, n, from) JOIN(vload, n)(0, (const space type*)(from))
#define VSTORE(space, type, n, to, value) JOIN(vstore, n)(value, 0, (space type*)(to))
#define CONVERT(type, n, value) JOIN(convert_, JOIN(type, n))(value)
#endif
#define VLOAD_HALF(n, from) JOIN(vload_half, n)(0, (const GLOBAL half*)(from))
#define VSTORE_HALF(n, to, value) JOIN(JOIN(vstore_half, n), _rte)(value, 0, (GLOBAL half*)(to))

// Each int holds two shorts; the result is the sum of their two products.
#define PORTABLE_PAIR_DOT(a, b) (((a) << 16 >> 16) * ((b) << 16 >> 16) + ((a) >> 16) * ((b) >> 16))
#if defined(__clang__) && defined(__SSE2__)
#define PAIR_DOT4(a, b) __builtin_ia32_pmaddwd128(as_short8(a), as_short8(b))
#else
#define PAIR_DOT4 PORTABLE_PAIR_DOT
#endif
#if defined(__clang__) && defined(__AVX2__)
#define PAIR_DOT8(a, b) __builtin_ia32_pmaddwd256(as_short16(a), as_short16(b))
#else
#define PAIR_DOT8(a, b) (int8)(PAIR_DOT4((a).lo, (b).lo), PAIR_DOT4((a).hi, (b).hi))
#endif
#if defined(__clang__) && defined(__AVX512BW__)
typedef short shorts32 __attribute__((vector_size(64)));
#define PAIR_DOT16(a, b) __builtin_ia32_pmaddwd512(__builtin_astype(a, shorts32), __builtin_astype(b, shorts32))
#else
#define PAIR_DOT16(a, b) (int16)(PAIR_DOT8((a).lo, (b).lo), PAIR_DOT8((a).hi, (b).hi))
#endif

// (a * b + 2**30) >> 31. x86 multiplies the even lanes into 64 bits, so this takes no widening and no narrowing.
#define WIDE_HIGH(n, a, b) CONVERT(int, n, (CONVERT(long, n, a) * CONVERT(long, n, b) + (1 << 30)) >> 31)
#define DOUBLING_HIGH(n, a, b) JOIN(DOUBLING_HIGH, n)(a, b)
#define DOUBLING_HIGH2(a, b) WIDE_HIGH(2, a, b)
#define DOUBLING_HIGH4(a, b) WIDE_HIGH(4, a, b)
#if defined(__clang__) && defined(__AVX2__)
FUNCTION int8 DOUBLING_HIGH8(int8 a, int8 b) {
    const int8 even = as_int8(as_ulong4(__builtin_ia32_pmuldq256(a, b) + (1 << 30)) >> 31);
    const int8 odd = as_int8(as_ulong4(__builtin_ia32_pmuldq256(a.s11335577, b.s11335577) + (1 << 30)) << 1);
    return __builtin_shufflevector(even, odd, 0, 9, 2, 11, 4, 13, 6, 15);
}
#else
#define DOUBLING_HIGH8(a, b) WIDE_HIGH(8, a, b)
#endif
#define DOUBLING_HIGH16(a, b) (int16)(DOUBLING_HIGH8((a).lo, (b).lo), DOUBLING_HIGH8((a).hi, (b).hi))
