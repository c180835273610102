// What Python hands to the scheduler, and gets back. Mirrored in library.py.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../interface.h"

namespace emulator {

enum class Space : int { read_only, global, shared };

// Memory that a launch may touch. Regions do not overlap.
struct Region {
    std::uintptr_t start;
    std::size_t size;
    Space space;
    const char* name;
};

enum class Order : int { ascending, descending, shuffled };

struct Launch {
    void (*run)(const Word* arguments);
    const Word* arguments;
    Index grid;
    Index block;
    const Region* regions;
    int region_count;
    Order order;
    unsigned seed;
};

struct Failure {
    const void* instruction;  // null if the message already names the line
    char message[512];
};

}  // namespace emulator
