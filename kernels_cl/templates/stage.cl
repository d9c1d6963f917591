// A stage in local memory, for cores that multiply from registers: [step][row][chunk of the step].

// The spare row puts the steps of one row, which neighbouring threads write, in different banks.
#define STAGED(rows, row, chunk) (((chunk) / STEP_CHUNKS * ((rows) + 1) + (row)) * STEP_CHUNKS + (chunk) % STEP_CHUNKS)
#define STAGED_CHUNKS(rows) (((rows) + 1) * ROUND_CHUNKS)
#define STAGES_IN_USE 1
#define PUBLISH_STAGE()

FUNCTION void KERNEL_multiply_stage(SUM sums[SUM_ROWS][SUM_COLUMNS], SUM* row_sums,
                                    const LOCAL uint4* source, const LOCAL uint4* weights) {
    UNROLL for (int step = 0; step < DEPTH; step++) {
        const uint chunk = (step * SLICES + SLICE) * STEP_CHUNKS + LANE_CHUNK;
        uint4 a[SUM_ROWS], b[SLOTS];
        UNROLL for (int i = 0; i < SUM_ROWS; i++) a[i] = source[STAGED(TILE_ROWS, ROW(i), chunk)];
        UNROLL for (int j = 0; j < SLOTS; j++) b[j] = weights[STAGED(TILE_COLUMNS, SLOT(j), chunk)];
        KERNEL_multiply(sums, row_sums, a, b);
    }
}

FUNCTION void KERNEL_await_sums(SUM sums[SUM_ROWS][SUM_COLUMNS]) {}
