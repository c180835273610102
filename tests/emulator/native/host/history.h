// Remembers who last touched each cell of memory, and decides whether two accesses race.
//
// Blocks run one after another, and between two barriers so do a block's warps. One clock, which ticks at
// each launch, block, barrier and __syncwarp, therefore tells which of these lie between two accesses.
// The verdict does not depend on the order in which threads happen to run.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "launch.h"

namespace emulator {

struct Clock {
    std::uint64_t now = 0;
    std::uint64_t launch_began, block_began, block_met, warp_met;

    void begin_launch() { launch_began = ++now; }
    void begin_block() { block_began = ++now; }
    void meet_block() { block_met = ++now; }
    void meet_warp() { warp_met = ++now; }
};

inline Clock clock;

enum Kind { reads, writes, updates_atomically, kind_count };

struct Access {
    std::uint64_t time : 52;
    std::uint64_t thread : 11;
    std::uint64_t by_several_lanes : 1;
};

enum class Relation { ordered, other_block, other_warp, other_lane };

inline Relation relate(Access earlier, unsigned thread, Space space) {
    if (earlier.time < clock.block_began) {
        bool same_memory = space != Space::shared && earlier.time >= clock.launch_began;
        return same_memory ? Relation::other_block : Relation::ordered;
    }
    if (earlier.time < clock.block_met) return Relation::ordered;
    if (earlier.thread / warp_size != thread / warp_size) return Relation::other_warp;
    if (earlier.time < clock.warp_met) return Relation::ordered;
    return earlier.thread != thread || earlier.by_several_lanes ? Relation::other_lane : Relation::ordered;
}

// One access of each kind is enough. If the new one is ordered after the old, whatever races with the old
// races with the new. If not, the old one is kept: its warp will not run again before the next barrier, or
// it is this warp, and then every lane races with one of the two.
inline void remember(Access& kept, unsigned thread, Space space) {
    Relation relation = relate(kept, thread, space);
    if (relation == Relation::ordered) kept = {clock.now, thread, false};
    if (relation == Relation::other_lane) kept.by_several_lanes = true;
}

struct Cell {
    Access last[kind_count];
};

// The cells of one region. They begin eight bytes wide, and split when a narrower access arrives.
// Entries from earlier launches are too old to race with anything, so the storage is reused uncleared.
class History {
public:
    void cover(const Region& region) {
        origin = region.start & -widest_cell;
        bytes = region.start + region.size - origin;
        touched = false;
    }

    template <class Visit>
    void for_each_cell(std::uintptr_t address, std::size_t size, Visit visit) {
        int needed_shift = __builtin_ctzl(address | size | widest_cell);
        if (!touched || needed_shift < shift) resize_cells(needed_shift);
        Cell* cell = &cells[(address - origin) >> shift];
        for (Cell* end = cell + (size >> shift); cell != end; ++cell) visit(*cell);
    }

private:
    static constexpr std::uintptr_t widest_cell = 8;

    struct Free {
        void operator()(Cell* memory) const { std::free(memory); }
    };
    using Cells = std::unique_ptr<Cell[], Free>;

    void resize_cells(int new_shift) {
        std::size_t count = (bytes >> new_shift) + 1;
        const Cell* old_cells = cells.get();
        Cells outgrown;
        if (count > capacity) {
            outgrown = std::move(cells);
            // calloc leaves untouched pages unmapped, and most launches touch little of a large pool.
            cells.reset(static_cast<Cell*>(std::calloc(count, sizeof(Cell))));
            capacity = count;
        }
        if (touched) {
            for (std::size_t index = count; index-- > 0;)
                cells[index] = old_cells[index >> (shift - new_shift)];
        }
        shift = new_shift;
        touched = true;
    }

    Cells cells;
    std::size_t capacity = 0;
    std::uintptr_t origin;
    std::size_t bytes;
    int shift;  // a cell is 1 << shift bytes wide
    bool touched;
};

}  // namespace emulator
