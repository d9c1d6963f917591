// Implicit GEMM: a work-item holds TILE_ROWS output pixels by VECTORS vectors of channels in registers, and does so
// for SPAN such tiles side by side. The last tile of either direction moves back to overlap its neighbour.
//
// Weights lie as (group, vector of columns, step, lane, PAIR), where a step takes PAIR places of the summed axis.
// The source is read where it lies, tap by tap; or it is first copied to a PANEL, centred and widened.

#define SUMS JOIN(SUM, WIDTH)
#define STEPS ((DEPTH + PAIR - 1) / PAIR)
#if SOURCE_HALVES
#define SOURCE_VALUE(from) vload_half(0, (const GLOBAL half*)(from))
#define SOURCE_VECTOR(n, from) VLOAD_HALF(n, from)
#else
#define SOURCE_VALUE(from) ((SUM)*(from) - SOURCE_ZERO)
#define SOURCE_VECTOR(n, from) (CONVERT(WIDE, n, VLOAD(GLOBAL, SOURCE_TYPE, n, from)) - (WIDE)SOURCE_ZERO)
#endif

#if PAIR > 1
#define WEIGHTS_VECTOR(from) VLOAD(GLOBAL, int, WIDTH, from)
#elif WEIGHTS_HALVES
#define WEIGHTS_VECTOR(from) VLOAD_HALF(WIDTH, from)
#else
#define WEIGHTS_VECTOR(from) CONVERT(SUM, WIDTH, VLOAD(GLOBAL, WEIGHTS_TYPE, WIDTH, from))
#endif
#if FLOATS
#define MULTIPLY ACCUMULATE
#elif PAIR == 1
#define MULTIPLY(sum, a, b) sum = mad24(a, b, sum);
#elif PAIR == 2
#define MULTIPLY(sum, a, b) sum = JOIN(as_, SUMS)(JOIN(as_u, SUMS)(sum) + JOIN(as_u, SUMS)(JOIN(PAIR_DOT, WIDTH)(a, b)));
#else
#define MULTIPLY(sum, a, b) \
    sum = (int4)(DOT(a.x, b.x, sum.x), DOT(a.x, b.y, sum.y), DOT(a.x, b.z, sum.z), DOT(a.x, b.w, sum.w));
#endif

// `count` steps, in which row i has the operand `value`.
#define RUN_STEPS(count, value) \
    UNROLL_STEPS for (int k = 0; k < (count); k++, weights += WIDTH * PAIR) { \
        SUMS b[VECTORS]; \
        UNROLL for (int j = 0; j < VECTORS; j++) b[j] = WEIGHTS_VECTOR(weights + (INDEX)j * STEPS * WIDTH * PAIR); \
        UNROLL for (int i = 0; i < TILE_ROWS; i++) { \
            const SUMS a = (SUMS)(value); \
            UNROLL for (int j = 0; j < VECTORS; j++) MULTIPLY(sums[i][j], a, b[j]) \
        } \
    }

#if PANEL
#define COPY_VECTORS(n, to, from, count) \
    _Pragma("unroll 2") for (int k = 0; k < (count) / (n); k++) \
        VSTORE(__private, WIDE, n, (to) + k * (n), SOURCE_VECTOR(n, (from) + k * (n))); \
    if ((count) % (n)) VSTORE(__private, WIDE, n, (to) + (count) - (n), SOURCE_VECTOR(n, (from) + (count) - (n)));
#define COPY(to, from, count) \
    if ((count) >= COPIED) { COPY_VECTORS(COPIED, to, from, count) } \
    else if ((count) >= 8) { COPY_VECTORS(8, to, from, count) } \
    else { UNROLL for (int k = 0; k < (count); k++) (to)[k] = SOURCE_VALUE((from) + k); }

FUNCTION void KERNEL_fill(PARAMETERS, INDEX row, WIDE* to) {
    NO_UNROLL for (int y = 0; y < TAPS_Y; y++, to += TAPS_X * RUN) {
        const INDEX first = KERNEL_offset(row, y, 0);
        if (TAPS_X > 1 && TAPS_TOUCH && first >= 0 && KERNEL_offset(row, y, TAPS_X - 1) >= 0) {
            COPY(to, SOURCE + first, TAPS_X * RUN)
            continue;
        }
        NO_UNROLL for (int x = 0; x < TAPS_X; x++) {
            const INDEX at = KERNEL_offset(row, y, x);
            const GLOBAL SOURCE_POINTEE* from = PADDED && at < 0 ? PADDING : SOURCE + at;
            COPY(to + x * RUN, from, RUN)
        }
    }
    if (DEPTH % PAIR) *to = 0;
}
#endif

// The sums go to `done`, so that a loop over them that stays a loop does not put them in memory here.
PHASE void KERNEL_multiply(PARAMETERS, INDEX row0, const WIDE* panel, const GLOBAL WEIGHTS_POINTEE* weights, SUMS* done) {
    SUMS sums[TILE_ROWS][VECTORS];
    UNROLL for (int i = 0; i < TILE_ROWS; i++)
        UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = 0;
#if PANEL && PAIR == 2
    RUN_STEPS(STEPS, as_int(VLOAD(__private, short, 2, panel + (i * STEPS + k) * 2)))
#elif PANEL
    RUN_STEPS(STEPS, panel[i * STEPS + k])
#else
    NO_UNROLL for (int y = 0; y < TAPS_Y; y++)
        NO_UNROLL for (int x = 0; x < TAPS_X; x++) {
            const GLOBAL SOURCE_POINTEE* from[TILE_ROWS];
            UNROLL for (int i = 0; i < TILE_ROWS; i++) {
                const INDEX at = KERNEL_offset(row0 + i, y, x);
                from[i] = PADDED && at < 0 ? PADDING : SOURCE + at;
            }
#if PAIR == 4
            RUN_STEPS(RUN / 4, ((const GLOBAL int*)from[i])[k])
#else
            RUN_STEPS(RUN, SOURCE_VALUE(from[i] + k))
#endif
        }
#endif
    UNROLL for (int i = 0; i < TILE_ROWS; i++)
        UNROLL for (int j = 0; j < VECTORS; j++) done[j * TILE_ROWS + i] = sums[i][j];
}

ENTRY(THREADS) KERNEL(PARAMETERS) {
    const INDEX id = (INDEX)BLOCK * THREADS + THREAD;
    if (id >= (INDEX)ITEMS * SPANS * ROW_TILES) return;
    // Neighbouring work-items use the same weights, which stay in the cache meanwhile.
    const INDEX own_row = id % ROW_TILES * TILE_ROWS, item = id / ROW_TILES / SPANS;
    const INDEX row0 = item * ROWS + (own_row > ROWS - TILE_ROWS ? ROWS - TILE_ROWS : own_row);
    const int tile0 = id / ROW_TILES % SPANS * SPAN;
#if PANEL
    WIDE panel[TILE_ROWS * STEPS * PAIR] __attribute__((aligned(64)));
    NO_UNROLL for (int i = 0; i < TILE_ROWS; i++) KERNEL_fill(ARGUMENTS, row0 + i, panel + i * STEPS * PAIR);
#else
    const WIDE* panel = 0;
#endif
    NO_UNROLL for (int tile = tile0; tile < tile0 + SPAN && tile * VECTORS < ALL_VECTORS; tile++) {
        const int vector0 = tile * VECTORS > ALL_VECTORS - VECTORS ? ALL_VECTORS - VECTORS : tile * VECTORS;
        const GLOBAL WEIGHTS_POINTEE* weights = WEIGHTS + (item % GROUPS * ALL_VECTORS + vector0) * STEPS * WIDTH * PAIR;
        SUMS done[VECTORS * TILE_ROWS];
        KERNEL_multiply(ARGUMENTS, row0, panel, weights, done);
        UNROLL_FINISH for (int j = 0; j < VECTORS; j++)
            UNROLL_FINISH for (int i = 0; i < TILE_ROWS; i++)
                KERNEL_finish(ARGUMENTS, row0 + i, vector0 + j, done[j * TILE_ROWS + i]);
    }
}
