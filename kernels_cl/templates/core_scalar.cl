// Each thread multiplies its own SUM_ROWS by SUM_COLUMNS tile, as floats or as packed bytes.

#define SLOTS SUM_COLUMNS
#define LANE_CHUNK 0
#define SLICE (int)(THREAD / (ROW_UNITS * COLUMN_UNITS))
// Rows and slots are interleaved among the threads, so that neighbours read neighbouring banks.
#define ROW(i) (int)((i) * ROW_UNITS + THREAD / COLUMN_UNITS % ROW_UNITS)
#define SLOT(j) ((j) * COLUMN_UNITS + THREAD % COLUMN_UNITS)
// Slots are dealt to columns so that a thread ends up with whole pieces.
#define COLUMN_OF(slot) \
    (((slot) / COLUMN_UNITS / PIECE * COLUMN_UNITS + (slot) % COLUMN_UNITS) * PIECE + (slot) / COLUMN_UNITS % PIECE)
#define FIRST_COLUMN(piece) (int)(((piece) * COLUMN_UNITS + THREAD % COLUMN_UNITS) * PIECE)

FUNCTION SUM KERNEL_dot(uint4 a, uint4 b, SUM total) {
#if FLOATS
    total = MAD(as_float(a.x), as_float(b.x), total);
    total = MAD(as_float(a.y), as_float(b.y), total);
    total = MAD(as_float(a.z), as_float(b.z), total);
    return MAD(as_float(a.w), as_float(b.w), total);
#else
    return DOT(a.w, b.w, DOT(a.z, b.z, DOT(a.y, b.y, DOT(a.x, b.x, total))));
#endif
}

FUNCTION void KERNEL_multiply(SUM sums[SUM_ROWS][SUM_COLUMNS], SUM* row_sums, const uint4* a, const uint4* b) {
    const uint ones = 0x01010101u;
    UNROLL for (int i = 0; i < SUM_ROWS; i++) {
        UNROLL for (int j = 0; j < SLOTS; j++) sums[i][j] = KERNEL_dot(a[i], b[j], sums[i][j]);
        if (WEIGHTS_ZERO) row_sums[i] = KERNEL_dot(a[i], make_uint4(ones, ones, ones, ones), row_sums[i]);
    }
}
