// What a compiled kernel (device/) asks of the scheduler (host/).
//
// The two are compiled apart, so that only the kernel's own loads and stores are instrumented.
#pragma once

namespace emulator {

// Wide enough for any kernel argument, and for any value that lanes exchange.
using Word = unsigned long long;

constexpr int warp_size = 32;

struct Index {
    unsigned x, y, z;
};

// Where a barrier or a warp operation is written. Threads that meet must come from the same place.
struct Site {
    const char* file;
    int line;
};

// Waits for the block, and returns how many of its threads voted true.
int meet_block(bool vote, Site site);

// Waits for the warp, and orders its memory accesses. Shuffles and ballots promise no such order.
void meet_warp(unsigned mask, Site site);

// Returns the source lane's value, or the caller's own if there is no such lane.
Word shuffle(unsigned mask, Word value, int source_lane, Site site);

unsigned ballot(unsigned mask, bool vote, Site site);

void check_atomic(const void* address, unsigned long size);

extern char dynamic_shared_memory[];

}  // namespace emulator
