// The chunks of one round, shared out among the threads: `action` sees u, row and chunk.
#define SHARE(rows) (((rows) * ROUND_CHUNKS + THREADS - 1) / THREADS)
#define FOR_SHARE(rows, action) \
    UNROLL for (int u = 0; u < SHARE(rows); u++) { \
        const uint row = (THREAD + u * THREADS) / ROUND_CHUNKS, chunk = (THREAD + u * THREADS) % ROUND_CHUNKS; \
        if ((u + 1) * THREADS <= (rows) * ROUND_CHUNKS || row < (rows)) action; \
    }
