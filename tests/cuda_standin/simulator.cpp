// Runs a grid on one core, a fiber to each thread, and checks every access to memory.
//
// Each warp runs as far ahead of the others as the barriers let it. Kernels are built with GCC's address
// instrumentation, whose callbacks are defined here.

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#define SIMULATOR
#include "device.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

constexpr int WARP = 32, MOST_THREADS = 1024, STACK_BYTES = (256 << 10) + 320;  // staggered, for the cache's sake
constexpr unsigned SHARED_START = 1024, MOST_SHARED_BYTES = 227 << 10;

struct Region { char* start; uint64_t size, is_constant, was_written; };  // an allocation that an argument points into
struct Launch {
    void (*entry)(uint64_t*);
    uint64_t* arguments;
    Region* regions;
    unsigned region_count, grid[3], block[3], shared_bytes, overlaps;
};

// Asynchronous work. It is done as late as it may be: when its group is waited for.
template <class Work, int capacity> struct Pending {
    Work work[capacity];
    int group[capacity], first, end, committed;
    void clear() { first = end = committed = 0; }
    Work& start();
    void await(int groups_left) {
        while (first < end && group[first % capacity] < committed - groups_left) work[first++ % capacity].finish();
    }
};
struct Copy { char* to; char bytes[16]; int size; void finish(); };
struct Product { void* sums[128]; uint64_t a, b; int columns; Element a_type, b_type; bool adds; void finish(); };

struct Thread {
    enum { READY, IN_WARP_INSTRUCTION, AT_BARRIER, DONE } state;
    jmp_buf start, resume;
    const void* site;  // of the instruction at which it waits
    void* offered;     // to the lane that carries out a warp's instruction
    bool awaited_grid, fenced_sums;
    unsigned proxy_fences;
    Pending<Copy, 256> copies;
    Pending<Product, 32> products;
};

// The history of one byte of shared memory. Barriers divide time into phases.
struct Shadow { unsigned written, read, writer_fences; short writer, reader; bool in_flight; };
constexpr short SEVERAL = -1;

static Launch launch;
static Thread threads[MOST_THREADS], *self;
alignas(64) static char stacks[MOST_THREADS][STACK_BYTES];
alignas(1024) static char shared[MOST_SHARED_BYTES];
static Shadow shadows[MOST_SHARED_BYTES];
static char *own_stack, message[300];
static unsigned phase;
static jmp_buf scheduler, failure;

static int thread_number() { return self - threads; }

[[noreturn]] static void fail(const char* format, ...) {
    va_list values;
    va_start(values, format);
    int length = vsnprintf(message, 200, format, values);
    snprintf(message + length, 100, " (block %u, thread %d)", blockIdx.x, thread_number());
    _longjmp(failure, 1);
}

template <class T> T& Operands::get(int k) const {
    if (k >= count) fail("an instruction has too few operands");
    return *(T*)at[k];
}

template <class Work, int capacity> Work& Pending<Work, capacity>::start() {
    if (end - first == capacity) fail("too much asynchronous work is pending");
    group[end % capacity] = committed;
    return work[end++ % capacity];
}

// ---- Memory

static void touch_shared(uint64_t offset, uint64_t size, bool writes) {
    if (offset > launch.shared_bytes || offset + size > launch.shared_bytes)
        fail("out of bounds: byte %ld of %u of shared memory", offset, launch.shared_bytes);
    const short me = thread_number();
    for (Shadow* byte = shadows + offset; byte < shadows + offset + size; byte++) {
        if (byte->in_flight) fail("shared byte %lu is touched before its cp.async was waited for", offset);
        if ((byte->written == phase && byte->writer != me) || (writes && byte->read == phase && byte->reader != me))
            fail("race: no barrier parts two threads' accesses to shared byte %lu", offset);
        if (writes) {
            byte->written = phase, byte->writer = me, byte->writer_fences = self->proxy_fences;
        } else {
            byte->reader = byte->read == phase && byte->reader != me ? SEVERAL : me;
            byte->read = phase;
        }
    }
}

static void touch_global(const char* at, uint64_t size, bool writes) {
    for (Region* region = launch.regions; region < launch.regions + launch.region_count; region++)
        if (at >= region->start && at + size <= region->start + region->size) {
            if (launch.overlaps && !self->awaited_grid && (writes || !region->is_constant))
                fail("memory that is not constant is touched before griddepcontrol.wait");
            region->was_written |= writes;
            return;
        }
    fail("out of bounds: %s of %lu bytes at %p", writes ? "store" : "load", size, at);
}

static inline void touch(const char* at, uint64_t size, uint64_t alignment, bool writes) {
    if (uint64_t(at - own_stack) < STACK_BYTES) return;
    if ((uint64_t)at % alignment) fail("misaligned access of %lu bytes at %p", size, at);
    if (uint64_t(at - shared) < sizeof shared) touch_shared(at - shared, size, writes);
    else touch_global(at, size, writes);
}

#define CALLBACKS(size) \
    void __asan_load##size##_noabort(char* at) { touch(at, size, size, false); } \
    void __asan_store##size##_noabort(char* at) { touch(at, size, size, true); }
extern "C" {
CALLBACKS(1) CALLBACKS(2) CALLBACKS(4) CALLBACKS(8) CALLBACKS(16)
void __asan_loadN_noabort(char* at, uint64_t size) { touch(at, size, 1, false); }
void __asan_storeN_noabort(char* at, uint64_t size) { touch(at, size, 1, true); }
void* shared_memory() { return shared; }
unsigned long long __cvta_generic_to_shared(const void* at) { return (const char*)at - shared + SHARED_START; }
}

// ---- Threads

static void suspend(decltype(Thread::state) state, const void* site) {
    self->state = state, self->site = site;
    if (!_setjmp(self->resume)) _longjmp(scheduler, 1);
}

void __syncthreads() { suspend(Thread::AT_BARRIER, __builtin_return_address(0)); }

// Waits for the whole warp. Lane 0 goes on first, and may use what all the lanes offer until it next waits.
static bool meet_warp(const void* site, void* offered = nullptr) {
    self->offered = offered;
    suspend(Thread::IN_WARP_INSTRUCTION, site);
    return thread_number() % WARP == 0;
}

static void fiber() {
    if (!_setjmp(self->start)) _longjmp(scheduler, 1);
    launch.entry(launch.arguments);
    suspend(Thread::DONE, nullptr);
}

static void make_fibers(int count) {
    for (static int made = 0; made < count; made++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {.ss_sp = stacks[made], .ss_size = STACK_BYTES};
        makecontext(&context, fiber, 0);
        self = threads + made;
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

static uint3 coordinates(unsigned k, uint3 size) { return {k % size.x, k / size.x % size.y, k / size.x / size.y}; }

static void step(int number) {
    self = threads + number, own_stack = stacks[number], threadIdx = coordinates(number, blockDim);
    if (!_setjmp(scheduler)) _longjmp(self->site ? self->resume : self->start, 1);
}

static void require_together(int first, int end, const char* what) {
    for (self = threads + first; self < threads + end; self++)
        if (self->state != threads[first].state || self->site != threads[first].site) fail("divergent %s", what);
}

static void run_warp(int first, int end) {
    for (bool meets = true; meets;) {
        meets = false;
        for (int number = first; number < end; number++) {
            step(number);
            meets |= self->state == Thread::IN_WARP_INSTRUCTION;
        }
        if (meets && end - first < WARP) fail("a warp's instruction in a warp of %d threads", end - first);
        if (meets) require_together(first, end, "warp instruction");
    }
}

static void run_block(int count) {
    memset(shared, 0xff, launch.shared_bytes);  // NaN, as floats or halves
    memset(shadows, 0, launch.shared_bytes * sizeof(Shadow));
    for (Thread* thread = threads; thread < threads + count; thread++) {
        thread->state = Thread::READY, thread->site = nullptr;
        thread->awaited_grid = thread->fenced_sums = false;
        thread->copies.clear(), thread->products.clear();
    }
    for (phase = 1; threads->state != Thread::DONE; phase++) {
        for (int first = 0; first < count; first += WARP) run_warp(first, first + WARP < count ? first + WARP : count);
        require_together(0, count, "barrier");
    }
}

// Returns null, or the first rule that was broken.
extern "C" const char* run_grid(const Launch* given) {
    launch = *given;
    gridDim = {launch.grid[0], launch.grid[1], launch.grid[2]};
    blockDim = {launch.block[0], launch.block[1], launch.block[2]};
    make_fibers(blockDim.x * blockDim.y * blockDim.z);
    if (_setjmp(failure)) return message;
    for (unsigned block = 0; block < gridDim.x * gridDim.y * gridDim.z; block++) {
        blockIdx = coordinates(block, gridDim);
        run_block(blockDim.x * blockDim.y * blockDim.z);
    }
    return nullptr;
}

#include "instructions.h"
