// Checks every access of a kernel that was built with sanitizers.
//
// g++ puts a call before each load and store, meant for the sanitizers' own libraries. Those are not linked:
// the calls land here, where blocks, warps and barriers mean something.
#pragma once

#include <algorithm>
#include <vector>

#include "history.h"
#include "scheduler.h"

namespace emulator {
namespace {

const char* const verbs[kind_count] = {"reads", "writes", "atomically updates"};

std::vector<History> histories;  // one for each region of the launch

void begin_checks(const Launch& request) {
    if (histories.size() < std::size_t(request.region_count)) histories.resize(request.region_count);
    for (int index = 0; index < request.region_count; ++index) histories[index].cover(request.regions[index]);
}

bool contains(const Region& region, std::uintptr_t address, std::size_t size) {
    return address >= region.start && size <= region.size && address - region.start <= region.size - size;
}

__attribute__((cold)) void fail_out_of_bounds(std::uintptr_t address, std::size_t size, Kind kind,
                                              const void* instruction) {
    if (address < (1 << 20)) {
        fail(instruction, "out of bounds: thread %u %s through a null pointer", running->number, verbs[kind]);
    }
    auto distance = [address](const Region& region) {
        return address < region.start ? region.start - address
                                      : address - std::min(address, region.start + region.size);
    };
    const Region& nearest = *std::min_element(
        launch->regions, launch->regions + launch->region_count,
        [&](const Region& one, const Region& other) { return distance(one) < distance(other); });
    fail(instruction, "out of bounds: thread %u %s %zu bytes at offset %td of %s, which has %zu bytes",
         running->number, verbs[kind], size, std::ptrdiff_t(address - nearest.start), nearest.name,
         nearest.size);
}

__attribute__((cold)) void fail_race(const Region& region, std::uintptr_t address, Kind kind,
                                     const Cell& cell, Kind rival, const void* instruction) {
    Access earlier = cell.last[rival];
    Relation relation = relate(earlier, running->number, region.space);
    const char* who = relation == Relation::other_block  ? "another block"
                      : relation == Relation::other_warp ? "another warp, with no __syncthreads between,"
                                                         : "another lane, with no __syncwarp between,";
    fail(instruction, "data race: thread %u %s offset %zu of %s, which %s %s", running->number, verbs[kind],
         address - region.start, region.name, who, verbs[rival]);
}

int find_region(std::uintptr_t address, std::size_t size, Kind kind, const void* instruction) {
    // An instruction nearly always touches the region that it touched last time.
    static int guesses[4096];
    int& guess = guesses[reinterpret_cast<std::uintptr_t>(instruction) / 4 % std::size(guesses)];
    if (guess < launch->region_count && contains(launch->regions[guess], address, size)) return guess;
    for (guess = 0; guess < launch->region_count; ++guess) {
        if (contains(launch->regions[guess], address, size)) return guess;
    }
    fail_out_of_bounds(address, size, kind, instruction);
    __builtin_unreachable();
}

template <Kind kind>
void check_access(const void* pointer, std::size_t size, const void* instruction) {
    auto address = reinterpret_cast<std::uintptr_t>(pointer);
    if (is_on_a_stack(address) || !running) return;
    int index = find_region(address, size, kind, instruction);
    const Region& region = launch->regions[index];
    unsigned thread = running->number;
    if (region.space == Space::read_only) {
        if (kind != reads)
            fail(instruction, "thread %u %s %s, which is const", thread, verbs[kind], region.name);
        return;
    }
    histories[index].for_each_cell(address, size, [&](Cell& cell) {
        for (Kind rival : {writes, reads, updates_atomically}) {
            bool compatible = rival == kind && kind != writes;
            if (!compatible && relate(cell.last[rival], thread, region.space) != Relation::ordered) {
                fail_race(region, address, kind, cell, rival, instruction);
            }
        }
        remember(cell.last[kind], thread, region.space);
    });
}

}  // namespace

#define EMULATOR_CALLER __builtin_return_address(0)

void check_atomic(const void* address, unsigned long size) {
    check_access<updates_atomically>(address, size, EMULATOR_CALLER);
}

#define EMULATOR_ACCESS_HOOKS(size)                                                                \
    void __tsan_read##size(void* address) { check_access<reads>(address, size, EMULATOR_CALLER); } \
    void __tsan_write##size(void* address) { check_access<writes>(address, size, EMULATOR_CALLER); }

extern "C" {

EMULATOR_ACCESS_HOOKS(1)
EMULATOR_ACCESS_HOOKS(2)
EMULATOR_ACCESS_HOOKS(4)
EMULATOR_ACCESS_HOOKS(8)
EMULATOR_ACCESS_HOOKS(16)
void __tsan_read_range(void* address, std::size_t size) {
    check_access<reads>(address, size, EMULATOR_CALLER);
}
void __tsan_write_range(void* address, std::size_t size) {
    check_access<writes>(address, size, EMULATOR_CALLER);
}
void __tsan_init() {}

void __ubsan_handle_type_mismatch_v1(void*, void* address) {
    fail(EMULATOR_CALLER, "thread %u accesses the misaligned address %p", running->number, address);
}

// The host would trap and take the test run with it.
void __ubsan_handle_divrem_overflow(void*, void*, void*) {
    fail(EMULATOR_CALLER, "thread %u divides an integer by zero", running->number);
}

}  // extern "C"

}  // namespace emulator
