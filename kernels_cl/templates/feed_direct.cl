    // Each thread loads its own operands, DEPTH steps ahead. With no barrier and many loads in flight this
    // is the quickest way through a small layer, and the right one where nothing is reused.
#define STEP_CHUNK(step) (int)(((step) * SLICES + SLICE) * STEP_CHUNKS + LANE_CHUNK)
#define LOAD_SOURCE(d, step) \
    UNROLL for (int i = 0; i < SUM_ROWS; i++) a[d][i] = KERNEL_source(SOURCE_AT(ROW(i), STEP_CHUNK(step)))
#define LOAD_WEIGHTS(d, step) \
    UNROLL for (int j = 0; j < SLOTS; j++) b[d][j] = KERNEL_weights(WEIGHTS_AT(SLOT(j), STEP_CHUNK(step)))
    uint4 a[DEPTH][SUM_ROWS], b[DEPTH][SLOTS];
    UNROLL for (int d = 0; d < DEPTH; d++) LOAD_WEIGHTS(d, d);
    if (CONSTANT_WEIGHTS) AWAIT_INPUTS();
    UNROLL for (int d = 0; d < DEPTH; d++) LOAD_SOURCE(d, d);
    FETCH_EARLY();
    _Pragma("unroll 1") for (int round = 1; round < ROUNDS; round++)
        UNROLL for (int d = 0; d < DEPTH; d++) {
            KERNEL_multiply(sums, row_sums, a[d], b[d]);
            LOAD_WEIGHTS(d, round * DEPTH + d);
            LOAD_SOURCE(d, round * DEPTH + d);
        }
    UNROLL for (int d = 0; d < DEPTH; d++) KERNEL_multiply(sums, row_sums, a[d], b[d]);
