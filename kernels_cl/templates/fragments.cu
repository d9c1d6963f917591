// Where tensor cores leave their sums: a warp holds blocks of 8 by 8, and lane l has row l / 4 of each,
// columns 2 * (l % 4) and the next. ROW_UNITS and COLUMN_UNITS count warps.

#define SLOTS (SUM_COLUMNS / 2)
#define WARP (THREAD / 32)
#define SLICE (int)(WARP / (ROW_UNITS * COLUMN_UNITS))
#define SLOT(j) ((WARP % COLUMN_UNITS * SLOTS + (j)) * 8 + THREAD % 32 / 4)
// Slots are dealt to columns so that a lane's pairs from PIECE / 2 blocks make one piece.
#define COLUMN_OF(slot) \
    ((slot) / (4 * PIECE) * (4 * PIECE) + (slot) % 8 / 2 * PIECE + (slot) / 8 % (PIECE / 2) * 2 + (slot) % 2)
#define FIRST_COLUMN(piece) (int)(WARP % COLUMN_UNITS * SLOTS * 8 + ((piece) * 4 + THREAD % 4) * PIECE)
