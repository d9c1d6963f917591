// Reads a run's inputs from the host's page-locked memory. Unlike a copy, it lets the first layer start early.
ENTRY(256) fetch_inputs(uint4* to, const uint4* from, u64 chunks) {
    const u64 id = (u64)BLOCK * 256 + THREAD;
    AWAIT_INPUTS();
    if (id < chunks) to[id] = from[id];
}
