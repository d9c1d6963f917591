    // The work-group shares one stage in local memory, and holds the next in registers meanwhile.
#define LOAD_SOURCE(round) FOR_SHARE(TILE_ROWS, a[u] = KERNEL_source(SOURCE_AT(row, (round) * ROUND_CHUNKS + chunk)))
#define LOAD_WEIGHTS(round) \
    FOR_SHARE(TILE_COLUMNS, b[u] = KERNEL_weights(WEIGHTS_AT(row, (round) * ROUND_CHUNKS + chunk)))
    LOCAL uint4* source = memory;
    LOCAL uint4* weights = memory + STAGED_CHUNKS(TILE_ROWS);
    uint4 a[SHARE(TILE_ROWS)], b[SHARE(TILE_COLUMNS)];
    LOAD_WEIGHTS(0)
    if (CONSTANT_WEIGHTS) AWAIT_INPUTS();
    LOAD_SOURCE(0)
    FETCH_EARLY();
    _Pragma("unroll 1") for (int round = 0; round < ROUNDS; round++) {
        FOR_SHARE(TILE_COLUMNS, weights[STAGED(TILE_COLUMNS, row, chunk)] = b[u])
        FOR_SHARE(TILE_ROWS, source[STAGED(TILE_ROWS, row, chunk)] = a[u])
        BARRIER();
        if (round + 1 < ROUNDS) {
            LOAD_WEIGHTS(round + 1)
            LOAD_SOURCE(round + 1)
        }
        KERNEL_multiply_stage(sums, row_sums, source, weights);
        if (ROUNDS > 1 || SLICES > 1) BARRIER();
    }
