// Hopper's tensor cores by wgmma, which reads a stage in local memory by itself and runs in the background.
// Four warps take 64 rows, 16 each; a stage has 8 chunks to a row.

#define ROW(i) (int)((WARP / 4 * (SUM_ROWS / 2) + (i) / 2) * 64 + WARP % 4 * 16 + (i) % 2 * 8 + THREAD % 32 / 4)
// The hardware's 128-byte swizzle.
#define STAGED(rows, row, chunk) ((row) * 8 + ((chunk) ^ (row) % 8))
#define STAGED_CHUNKS(rows) ((rows) * 8)
#define STAGES_IN_USE 2
#define PUBLISH_STAGE() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")

// The start, 1024 bytes from one group of 8 rows to the next, and the swizzle.
FUNCTION u64 KERNEL_descriptor(const uint4* start) {
    return (local_address(start) & 0x3ffffu) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

FUNCTION void KERNEL_multiply_stage(SUM sums[SUM_ROWS][SUM_COLUMNS], SUM*, const uint4* source, const uint4* weights) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int chunk = 0; chunk < 8; chunk += 2)
        UNROLL for (int i = 0; i < SUM_ROWS; i += 2) {
            const uint4* rows = source + (WARP / 4 * SUM_ROWS + i) * 32 * 8;
            KERNEL_wgmma(sums[i], sums[i + 1], KERNEL_descriptor(rows + chunk), KERNEL_descriptor(weights + chunk));
        }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

FUNCTION void KERNEL_await_sums(SUM sums[SUM_ROWS][SUM_COLUMNS]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    // Keeps the compiler from reading a sum before that wait.
    UNROLL for (int i = 0; i < SUM_ROWS; i++)
        UNROLL for (int j = 0; j < SUM_COLUMNS; j++) {
#if FLOATS
            asm volatile("" : "+f"(sums[i][j]) :: "memory");
#else
            asm volatile("" : "+r"(sums[i][j]) :: "memory");
#endif
        }
}
