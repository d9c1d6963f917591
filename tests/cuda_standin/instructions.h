// The PTX instructions, after NVIDIA's "Parallel Thread Execution ISA". Part of simulator.cpp.

#define CALLER __builtin_return_address(0)

// ---- Numbers

static float widened(uint16_t half) {
    const int exponent = half >> 10 & 31, fraction = half & 1023;
    const uint32_t normal = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    const float size = exponent ? __builtin_bit_cast(float, normal) : fraction * 0x1p-24f;
    return half >> 15 ? -size : size;
}

static uint16_t narrowed(float value) {
    const float size = __builtin_fabsf(value);
    const int sign = __builtin_signbit(value) ? 0x8000 : 0;
    if (size != size) return 0x7fff;
    if (size >= 65520) return sign | 0x7c00;
    const int exponent = size < 0x1p-14f ? -14 : __builtin_ilogbf(size);
    return sign | (((exponent + 14) << 10) + (int)__builtin_rintf(__builtin_ldexpf(size, 10 - exponent)));
}

// *sum += the product of two runs of `size` bytes.
static void accumulate(void* sum, const void* a, Element a_type, const void* b, Element b_type, int size) {
    const auto byte = [](const void* at, int k, Element type) -> int {
        return type == s8 ? ((const int8_t*)at)[k] : ((const uint8_t*)at)[k];
    };
    if (a_type == f16)
        for (int k = 0; k < size / 2; k++) *(float*)sum += widened(((uint16_t*)a)[k]) * widened(((uint16_t*)b)[k]);
    else
        for (int k = 0; k < size; k++) *(uint32_t*)sum += byte(a, k, a_type) * byte(b, k, b_type);
}

void ptx_widen(Operands o) { o.get<float>(0) = widened(o.get<uint16_t>(1)); }

void ptx_narrow(Operands o) {
    const uint16_t first = narrowed(o.get<float>(1));
    if (o.count == 2) o.get<uint16_t>(0) = first;
    else o.get<uint32_t>(0) = first << 16 | narrowed(o.get<float>(2));
}

void ptx_dp4a(Operands o, Element a, Element b) {
    uint32_t sum = o.get<uint32_t>(3);
    accumulate(&sum, &o.get<uint32_t>(1), a, &o.get<uint32_t>(2), b, 4);
    o.get<uint32_t>(0) = sum;
}

// ---- Warps

void shuffle_xor(unsigned mask, void* value, int size, int lanes) {
    if (mask != ~0u || lanes >= WARP) fail("only shuffles of a whole warp are simulated");
    if (!meet_warp(CALLER, value)) return;
    uint64_t values[WARP];
    for (int lane = 0; lane < WARP; lane++) memcpy(values + lane, self[lane].offered, size);
    for (int lane = 0; lane < WARP; lane++) memcpy(self[lane].offered, values + (lane ^ lanes), size);
}

// Operands: D, A, B, C. Lane l has row (of B: column) l / 4, and word l % 4 of each 16 bytes of the summed axis.
// A's registers go down by 8 rows first and then along that axis. Of C and D it has columns 2 * (l % 4) and the next.
void ptx_mma(Operands own, int rows, int depth, Element a_type, Element b_type) {
    if (!meet_warp(CALLER, &own)) return;
    const int bands = rows / 8, size = depth * (a_type == f16 ? 2 : 1), chunks = size / 16;
    const int first_a = 2 * bands, first_b = first_a + bands * chunks, first_c = first_b + chunks;
    uint32_t a[16][8], b[8][8], sums[4];
    for (int lane = 0; lane < WARP; lane++) {
        const Operands& o = *(Operands*)self[lane].offered;
        for (int r = 0; r < bands * chunks; r++)
            a[r % bands * 8 + lane / 4][r / bands * 4 + lane % 4] = o.get<uint32_t>(first_a + r);
        for (int r = 0; r < chunks; r++) b[lane / 4][r * 4 + lane % 4] = o.get<uint32_t>(first_b + r);
    }
    for (int lane = 0; lane < WARP; lane++) {
        const Operands& o = *(Operands*)self[lane].offered;
        for (int r = 0; r < 2 * bands; r++) {
            sums[r] = o.get<uint32_t>(first_c + r);
            accumulate(sums + r, a[r / 2 * 8 + lane / 4], a_type, b[lane % 4 * 2 + r % 2], b_type, size);
        }
        for (int r = 0; r < 2 * bands; r++) o.get<uint32_t>(r) = sums[r];
    }
}

// Operands: a register for each matrix of 8 by 8 halves, then an address. Lane 8 * m + r gives that of row r of matrix m.
// Lane l receives columns 2 * (l % 4) and the next of row l / 4.
void ptx_load_matrices(Operands own, bool transposed) {
    const int count = own.count - 1;
    const uint64_t offset = own.get<uint32_t>(count) - SHARED_START;
    uint16_t row[8];
    if (thread_number() % WARP < 8 * count) {
        if (offset % 16) fail("misaligned ldmatrix");
        touch_shared(offset, 16, false);
        memcpy(row, shared + offset, 16);
    }
    struct Offer { Operands& operands; uint16_t* row; } offer = {own, row};
    if (!meet_warp(CALLER, &offer)) return;
    const auto of = [](int lane) { return (Offer*)self[lane].offered; };
    for (int m = 0; m < count; m++)
        for (int lane = 0; lane < WARP; lane++) {
            const auto half = [&](int c) { return transposed ? of(8 * m + c)->row[lane / 4] : of(8 * m + lane / 4)->row[c]; };
            of(lane)->operands.get<uint32_t>(m) = half(lane % 4 * 2) | half(lane % 4 * 2 + 1) << 16;
        }
}

// ---- cp.async

static void set_in_flight(const Copy& copy, bool value) {
    for (int k = 0; k < copy.size; k++) shadows[copy.to - shared + k].in_flight = value;
}

// Operands: destination, source, size, and optionally how many of those bytes are read; the rest are zeros.
void ptx_copy(Operands o) {
    const uint64_t offset = o.get<uint32_t>(0) - SHARED_START;
    const int size = o.get<int>(2), read = o.count > 3 ? o.get<int>(3) : size;
    if ((offset | o.get<uint64_t>(1)) % size) fail("misaligned cp.async");
    if (read) touch_global(o.get<char*>(1), read, false);
    touch_shared(offset, size, true);
    Copy& copy = self->copies.start() = {shared + offset, {}, size};
    memcpy(copy.bytes, o.get<char*>(1), read);
    set_in_flight(copy, true);
}

void Copy::finish() {
    set_in_flight(*this, false);
    touch_shared(to - shared, size, true);
    memcpy(to, bytes, size);
}

void ptx_commit_copies(Operands) { self->copies.committed++; }
void ptx_await_copies(Operands o) { self->copies.await(o.get<int>(0)); }
void ptx_fence_proxy(Operands) { self->proxy_fences++; }

// ---- wgmma, with both operands in shared memory and their summed axes contiguous

// One of the two 16-byte chunks of a matrix's row.
static const char* chunk_of(uint64_t descriptor, int row, int chunk) {
    const auto field = [=](int bit) { return unsigned(descriptor >> bit & 0x3fff) << 4; };
    if (descriptor >> 49 & 7) fail("a descriptor's base offset is not simulated");
    const unsigned mode = descriptor >> 62, width = mode ? 256 >> mode : 16;  // of the swizzle, in bytes
    const unsigned plain = field(0) + row / 8 * field(32) + row % 8 * width + chunk * (mode ? 16 : field(16));
    const uint64_t offset = (plain ^ (plain >> 7) % (width / 16) << 4) - SHARED_START;
    touch_shared(offset, 16, false);
    const Shadow& byte = shadows[offset];
    if (byte.written && byte.writer_fences == threads[byte.writer].proxy_fences)
        fail("wgmma reads shared byte %lu, whose writer has passed no fence.proxy.async", offset);
    return shared + offset;
}

// Calls visit(the number of a sum, a chunk of its row, that chunk of its column).
// A warp has 16 of the 64 rows, and its sums lie as those of mma, for 8 columns after another.
template <class Visit> static void for_each_term(const Product& product, Visit visit) {
    const int lane = thread_number() % WARP, row = thread_number() / WARP % 4 * 16 + lane / 4;
    for (int chunk = 0; chunk < 2; chunk++) {
        const char *upper = chunk_of(product.a, row, chunk), *lower = chunk_of(product.a, row + 8, chunk);
        for (int j = 0; j < product.columns / 4; j++) {
            const char* column = chunk_of(product.b, j / 2 * 8 + lane % 4 * 2 + j % 2, chunk);
            visit(j / 2 * 4 + j % 2, upper, column);
            visit(j / 2 * 4 + j % 2 + 2, lower, column);
        }
    }
}

// Operands: the sums, two descriptors, whether to add, and for halves: two signs and two flags that transpose.
void ptx_wgmma(Operands o, int columns, Element a, Element b) {
    const int count = columns / 2;
    meet_warp(CALLER);
    if (blockDim.x % (4 * WARP)) fail("wgmma needs whole groups of four warps");
    if (!self->fenced_sums) fail("wgmma without a wgmma.fence before it");
    for (int k = 0; a == f16 && k < 4; k++)
        if (o.get<int>(count + 3 + k) != (k < 2)) fail("negated or transposed operands are not simulated");
    Product& product = self->products.start();
    product = {{}, o.get<uint64_t>(count), o.get<uint64_t>(count + 1), columns, a, b, o.get<int>(count + 2) != 0};
    memcpy(product.sums, o.at, count * sizeof(void*));
    for_each_term(product, [](int, const char*, const char*) {});  // the hardware may read now, or at the wait
}

void Product::finish() {
    for (int k = 0; !adds && k < columns / 2; k++) *(uint32_t*)sums[k] = 0;
    for_each_term(*this, [&](int k, const char* x, const char* y) { accumulate(sums[k], x, a_type, y, b_type, 16); });
}

void ptx_fence_sums(Operands) { self->fenced_sums = true; }
void ptx_commit_products(Operands) { self->products.committed++; }
void ptx_await_products(Operands o) { self->products.await(o.get<int>(0)); }

// ---- Overlapping launches

void ptx_await_grid(Operands) { self->awaited_grid = true; }
void ptx_hint(Operands) {}
