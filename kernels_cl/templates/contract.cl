// Implicit GEMM: a work-group computes TILE_ROWS output pixels by TILE_COLUMNS channels.
//
// Operands travel in chunks: 16 bytes along the summed axis. Three parts are put together here:
//   a core   says which rows and columns a thread holds, and multiplies chunks;
//   a feed   brings the chunks to the threads;
//   hooks    (generated) load the operands and finish the sums.
// SLICES sets of threads each sum a share of the chunks. Their sums meet in local memory in a fixed
// order, so results repeat exactly.

// A piece is PIECE neighbouring channels of one row, which one thread finishes and stores together.
#if SLICES == 1
#define PIECES (SUM_ROWS * SUM_COLUMNS / PIECE)
#define PIECE_ROW(p) ROW((p) % SUM_ROWS)
#define PIECE_COLUMN(p) FIRST_COLUMN((p) / SUM_ROWS)
#define PIECE_EXISTS(p) true
#else
#define TILE_PIECES (TILE_ROWS * TILE_COLUMNS / PIECE)
#define PIECES ((TILE_PIECES + THREADS - 1) / THREADS)
#define PIECE_ROW(p) (int)((THREAD + (p) * THREADS) / (TILE_COLUMNS / PIECE))
#define PIECE_COLUMN(p) (int)((THREAD + (p) * THREADS) % (TILE_COLUMNS / PIECE) * PIECE)
#define PIECE_EXISTS(p) (THREAD + (p) * THREADS < TILE_PIECES)
#define PARTIAL(slice, row, column) partials[((slice) * TILE_ROWS + (row)) * (TILE_COLUMNS + 4) + (column)]
#endif

// The epilogue's own operands (bias, residual) are fetched a batch at a time, and if one batch is
// all, ahead of the sums, so that their latency is hidden.
#define BATCH (PIECES < 4 ? PIECES : 4)
#define FETCH(first) \
    UNROLL for (int p = 0; p < BATCH; p++) \
        operands[p] = KERNEL_fetch(ARGUMENTS, item, min(row0 + PIECE_ROW((first) + p), ROWS - 1), \
                                   min(column0 + PIECE_COLUMN((first) + p), COLUMNS - 1) / PIECE)
#define FETCH_EARLY() if (PIECES <= BATCH) FETCH(0)

// Rows past the end repeat the last one, so that loads need no test.
#define SOURCE_AT(row, chunk) ARGUMENTS, item, min(row0 + (int)(row), ROWS - 1), chunk
#define WEIGHTS_AT(slot, chunk) ARGUMENTS, item, column0 + (int)COLUMN_OF(slot), chunk

ENTRY(THREADS) KERNEL(PARAMETERS) {
#if LOCAL_CHUNKS
    LOCAL_MEMORY(memory, LOCAL_CHUNKS);
#endif
    const int column0 = BLOCK % COLUMN_TILES * TILE_COLUMNS;
    const int row0 = BLOCK / COLUMN_TILES % ROW_TILES * TILE_ROWS;
    const int item = BLOCK / COLUMN_TILES / ROW_TILES;
    SUM sums[SUM_ROWS][SUM_COLUMNS], row_sums[SUM_ROWS];
    UNROLL for (int i = 0; i < SUM_ROWS; i++) {
        row_sums[i] = 0;
        UNROLL for (int j = 0; j < SUM_COLUMNS; j++) sums[i][j] = 0;
    }
    KERNEL_Operands operands[BATCH];
    if (!CONSTANT_WEIGHTS) AWAIT_INPUTS();

#include FEED

#if WEIGHTS_ZERO
    UNROLL for (int i = 0; i < SUM_ROWS; i++)
        UNROLL for (int j = 0; j < SUM_COLUMNS; j++) sums[i][j] -= WEIGHTS_ZERO * row_sums[i];
#endif
#if SLICES > 1
    LOCAL SUM* partials = (LOCAL SUM*)memory;
    UNROLL for (int i = 0; i < SUM_ROWS; i++)
        UNROLL for (int j = 0; j < SUM_COLUMNS; j++)
            PARTIAL(SLICE, ROW(i), FIRST_COLUMN(j / PIECE) + j % PIECE) = sums[i][j];
    BARRIER();
#endif
    UNROLL for (int p = 0; p < PIECES; p++) {
        if (PIECES > BATCH && p % BATCH == 0) {
            const int first = p;
            FETCH(first);
        }
        const int row = PIECE_ROW(p), column = PIECE_COLUMN(p);
        if (PIECE_EXISTS(p) && row0 + row < ROWS && column0 + column < COLUMNS) {
            SUM piece[PIECE];
            UNROLL for (int j = 0; j < PIECE; j++) {
#if SLICES == 1
                piece[j] = sums[p % SUM_ROWS][p / SUM_ROWS * PIECE + j];
#else
                piece[j] = PARTIAL(0, row, column + j);
                UNROLL for (int slice = 1; slice < SLICES; slice++) piece[j] += PARTIAL(slice, row, column + j);
#endif
            }
            KERNEL_finish(ARGUMENTS, item, row0 + row, (column0 + column) / PIECE, operands[p % BATCH], piece);
        }
    }
}
