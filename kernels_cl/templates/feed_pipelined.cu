    // Asynchronous copies fill a ring of STAGES stages in local memory, AHEAD rounds before they are needed.
#define AHEAD (STAGES >= ROUNDS ? ROUNDS : STAGES - STAGES_IN_USE)
#define CLOSE_COPY_GROUP() asm volatile("cp.async.commit_group;" ::: "memory")
#define SOURCE(round) (memory + (round) % STAGES * (STAGED_CHUNKS(TILE_ROWS) + STAGED_CHUNKS(TILE_COLUMNS)))
#define WEIGHTS(round) (SOURCE(round) + STAGED_CHUNKS(TILE_ROWS))
#define COPY_SOURCE(round) FOR_SHARE(TILE_ROWS, KERNEL_copy_source( \
    SOURCE_AT(row, (round) * ROUND_CHUNKS + chunk), SOURCE(round) + STAGED(TILE_ROWS, row, chunk)))
#define COPY_WEIGHTS(round) FOR_SHARE(TILE_COLUMNS, KERNEL_copy_weights( \
    WEIGHTS_AT(row, (round) * ROUND_CHUNKS + chunk), WEIGHTS(round) + STAGED(TILE_COLUMNS, row, chunk)))
    UNROLL for (uint round = 0; round < AHEAD; round++) COPY_WEIGHTS(round)
    if (CONSTANT_WEIGHTS) AWAIT_INPUTS();
    UNROLL for (uint round = 0; round < AHEAD; round++) {
        COPY_SOURCE(round)
        CLOSE_COPY_GROUP();
    }
    FETCH_EARLY();
    _Pragma("unroll 1") for (uint round = 0; round < ROUNDS; round++) {
        asm volatile("cp.async.wait_group %0;" :: "n"(AHEAD - 1) : "memory");
        PUBLISH_STAGE();
        BARRIER();
        if (round + AHEAD < ROUNDS) {
            COPY_WEIGHTS(round + AHEAD)
            COPY_SOURCE(round + AHEAD)
        }
        CLOSE_COPY_GROUP();
        KERNEL_multiply_stage(sums, row_sums, SOURCE(round), WEIGHTS(round));
    }
    KERNEL_await_sums(sums);
    if (SLICES > 1) BARRIER();
