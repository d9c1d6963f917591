// Tensor cores by mma.sync, on halves or bytes.
//
// A sum does not care in which order its terms come. So each of a row's four lanes takes one whole chunk,
// and its words serve as the fragments of two instructions, with no shuffling.

#define LANE_CHUNK (THREAD % 4)
#define ROW(i) (int)((WARP / COLUMN_UNITS % ROW_UNITS * SUM_ROWS + (i)) * 8 + THREAD % 32 / 4)

// Two rows of sums (upper, and lower by 8) += two words of each row times two words of a column.
// Volatile keeps a compiler from moving the instruction into a branch that only part of the warp takes.
FUNCTION void KERNEL_mma(SUM* upper, SUM* lower, uint upper0, uint lower0, uint upper1, uint lower1, uint b0, uint b1) {
#if FLOATS && __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(upper0), "r"(lower0), "r"(upper1), "r"(lower1), "r"(b0), "r"(b1));
#elif FLOATS
    UNROLL for (int k = 0; k < 2; k++)
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
            : "r"(k ? upper1 : upper0), "r"(k ? lower1 : lower0), "r"(k ? b1 : b0));
#elif __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." BYTE ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(upper[0]), "+r"(upper[1]), "+r"(lower[0]), "+r"(lower[1])
        : "r"(upper0), "r"(lower0), "r"(upper1), "r"(lower1), "r"(b0), "r"(b1));
#else
    const uint words[4] = {upper0, lower0, upper1, lower1};
    UNROLL for (int k = 0; k < 4; k++) {
        SUM* row = k % 2 ? lower : upper;
        asm volatile("mma.sync.aligned.m8n8k16.row.col.s32." BYTE ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(row[0]), "+r"(row[1]) : "r"(words[k]), "r"(k / 2 ? b1 : b0));
    }
#endif
}

FUNCTION void KERNEL_multiply(SUM sums[SUM_ROWS][SUM_COLUMNS], SUM* row_sums, const uint4* a, const uint4* b) {
    UNROLL for (int i = 0; i < SUM_ROWS; i += 2) {
        const uint4 upper = a[i], lower = a[i + 1];
        UNROLL for (int j = 0; j < SLOTS; j++)
            KERNEL_mma(&sums[i][2 * j], &sums[i + 1][2 * j], upper.x, lower.x, upper.y, lower.y, b[j].x, b[j].y);
        UNROLL for (int j = 0; j < SLOTS; j++)
            KERNEL_mma(&sums[i][2 * j], &sums[i + 1][2 * j], upper.z, lower.z, upper.w, lower.w, b[j].z, b[j].w);
#if WEIGHTS_ZERO
        SUM totals[2][2] = {{row_sums[i], 0}, {row_sums[i + 1], 0}};
        KERNEL_mma(totals[0], totals[1], upper.x, lower.x, upper.y, lower.y, 0x01010101u, 0x01010101u);
        KERNEL_mma(totals[0], totals[1], upper.z, lower.z, upper.w, lower.w, 0x01010101u, 0x01010101u);
        row_sums[i] = totals[0][0];
        row_sums[i + 1] = totals[1][0];
#endif
    }
}
