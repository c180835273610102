// Runs a launch: one block at a time, each of its threads a fiber.
//
// A warp runs until it reaches a block barrier before the next warp starts. That is the most lopsided
// schedule a GPU could choose, so a missing barrier changes the result.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "fiber.h"
#include "history.h"
#include "launch.h"

extern "C" {
emulator::Index threadIdx, blockIdx, blockDim, gridDim;
}

namespace emulator {

alignas(16) char dynamic_shared_memory[EMULATOR_MAX_SHARED_BYTES];

constexpr int max_threads = 1024;
constexpr std::size_t stack_bytes = 192 << 10;
constexpr std::size_t guard_bytes = 64 << 10;  // a whole page on every processor

enum class Stop { shuffle, ballot, warp_barrier, block_barrier, finished };

struct Thread {
    Fiber fiber;
    Thread* next_lane;  // null for the lane that runs last
    Index index;
    unsigned number;
    Stop stop;
    Site site;
    Word offer;  // its value for a shuffle, or its vote
};

namespace {

char stacks[max_threads][guard_bytes + stack_bytes] __attribute__((aligned(guard_bytes)));
Thread threads[max_threads];
Thread* running;
Fiber scheduler;

const Launch* launch;
std::minstd_rand random_numbers;
Failure failure;
bool failed;

// The outcome of the latest meeting. It is copied out of the threads, because the first to resume may
// make its next offer before the last has read this one.
Word warp_values[warp_size];
unsigned warp_votes;
int block_votes;

bool is_on_a_stack(std::uintptr_t address) {
    return address - reinterpret_cast<std::uintptr_t>(stacks) < sizeof stacks;
}

// Ends the launch. Called from a thread, it does not return: the fibers are abandoned where they stand.
__attribute__((format(printf, 2, 3), cold)) void fail(const void* instruction, const char* format, ...) {
    int length = std::snprintf(failure.message, sizeof failure.message, "block (%u, %u, %u): ", blockIdx.x,
                               blockIdx.y, blockIdx.z);
    std::va_list values;
    va_start(values, format);
    std::vsnprintf(failure.message + length, sizeof failure.message - length, format, values);
    va_end(values);
    failure.instruction = instruction;
    failed = true;
    if (running) running->fiber.switch_to(scheduler);
}

void resume(Fiber& current, Thread& next) {
    running = &next;
    threadIdx = next.index;
    current.switch_to(next.fiber);
}

// Lanes hand over to each other directly, which halves the number of switches.
void stop_at(Stop stop, Site site, Word offer) {
    Thread& thread = *running;
    thread.stop = stop;
    thread.site = site;
    thread.offer = offer;
    if (thread.next_lane) resume(thread.fiber, *thread.next_lane);
    else thread.fiber.switch_to(scheduler);
}

void stop_with_warp(Stop stop, unsigned mask, Site site, Word offer) {
    if (mask != ~0u)
        fail(nullptr, "the mask at %s:%d is 0x%x, not the full warp", site.file, site.line, mask);
    stop_at(stop, site, offer);
}

// A fiber serves the same thread of every block in the launch.
void thread_main() {
    for (;;) {
        launch->run(launch->arguments);
        stop_at(Stop::finished, {"", 0}, 0);
    }
}

std::string describe(const Thread& thread) {
    static const char* const operations[] = {"a shuffle", "a vote", "__syncwarp", "__syncthreads"};
    std::string subject = "thread " + std::to_string(thread.number);
    if (thread.stop == Stop::finished) return subject + " has returned";
    return subject + " waits at " + operations[int(thread.stop)] + " (" + thread.site.file + ":" +
           std::to_string(thread.site.line) + ")";
}

bool stopped_together(const Thread& one, const Thread& other) {
    if (one.stop == other.stop && one.site.line == other.site.line && one.site.file == other.site.file)
        return true;
    bool in_warp_operation = std::min(one.stop, other.stop) < Stop::block_barrier;
    fail(nullptr, "divergent %s: %s but %s", in_warp_operation ? "warp operation" : "barrier",
         describe(one).c_str(), describe(other).c_str());
    return false;
}

Index unflatten(std::size_t number, Index shape) {
    return {unsigned(number % shape.x), unsigned(number / shape.x % shape.y),
            unsigned(number / shape.x / shape.y)};
}

std::size_t volume(Index shape) { return std::size_t(shape.x) * shape.y * shape.z; }

template <class Number>
void choose_order(Number* numbers, std::size_t count) {
    std::iota(numbers, numbers + count, 0);
    if (launch->order == Order::descending) std::reverse(numbers, numbers + count);
    if (launch->order == Order::shuffled) std::shuffle(numbers, numbers + count, random_numbers);
}

// Chains the lanes in the given order, and returns the first.
Thread& chain_lanes(Thread* lanes, int lane_count, const int* order) {
    Thread* first = nullptr;
    for (int position = warp_size; position-- > 0;) {
        if (order[position] >= lane_count) continue;
        lanes[order[position]].next_lane = first;
        first = &lanes[order[position]];
    }
    return *first;
}

// Runs a warp until it reaches a block barrier or returns.
void run_warp(Thread* lanes, int lane_count, const int* lane_order) {
    Thread& first = chain_lanes(lanes, lane_count, lane_order);
    for (;;) {
        resume(scheduler, first);
        running = nullptr;
        if (failed) return;
        warp_votes = 0;
        for (int lane = 0; lane < lane_count; ++lane) {
            if (!stopped_together(lanes[0], lanes[lane])) return;
            warp_values[lane] = lanes[lane].offer;
            warp_votes |= unsigned(lanes[lane].offer & 1) << lane;
        }
        if (first.stop >= Stop::block_barrier) return;
        if (lane_count < warp_size) {
            return fail(nullptr, "%s, but its warp has only %d lanes", describe(first).c_str(), lane_count);
        }
        if (first.stop == Stop::warp_barrier) clock.meet_warp();
    }
}

void poison_shared_memory() {
    for (int index = 0; index < launch->region_count; ++index) {
        const Region& region = launch->regions[index];
        if (region.space != Space::shared) continue;
        std::memset(reinterpret_cast<void*>(region.start), EMULATOR_POISON, region.size);
    }
}

void run_block(int thread_count) {
    int warp_count = (thread_count + warp_size - 1) / warp_size;
    int warp_order[max_threads / warp_size], lane_order[warp_size];
    clock.begin_block();
    poison_shared_memory();
    do {
        clock.meet_block();
        choose_order(warp_order, warp_count);
        choose_order(lane_order, warp_size);
        int votes = 0;
        for (int position = 0; position < warp_count; ++position) {
            int first = warp_order[position] * warp_size;
            run_warp(threads + first, std::min(warp_size, thread_count - first), lane_order);
            if (failed || !stopped_together(threads[warp_order[0] * warp_size], threads[first])) return;
            votes += __builtin_popcount(warp_votes);
        }
        block_votes = votes;
    } while (threads[0].stop != Stop::finished);
}

__attribute__((constructor)) void guard_stacks() {
    for (auto& stack : stacks) mprotect(stack, guard_bytes, PROT_NONE);
}

void start_threads(int thread_count) {
    for (int number = 0; number < thread_count; ++number) {
        // Stacks that all began at the same offset in a page would compete for the same cache sets.
        std::size_t stagger = number % 64 * 320;
        threads[number].fiber.start(stacks[number] + guard_bytes, stack_bytes - stagger, thread_main);
        threads[number].index = unflatten(number, blockDim);
        threads[number].number = number;
    }
}

void run_grid(const Launch& request) {
    launch = &request;
    gridDim = request.grid;
    blockDim = request.block;
    failed = false;
    random_numbers.seed(request.seed + 1);  // the generator treats 0 as 1
    clock.begin_launch();
    start_threads(volume(blockDim));
    std::vector<std::size_t> block_order(volume(gridDim));
    choose_order(block_order.data(), block_order.size());
    for (std::size_t block : block_order) {
        blockIdx = unflatten(block, gridDim);
        run_block(volume(blockDim));
        if (failed) return;
    }
}

}  // namespace

int meet_block(bool vote, Site site) {
    stop_at(Stop::block_barrier, site, vote);
    return block_votes;
}

void meet_warp(unsigned mask, Site site) { stop_with_warp(Stop::warp_barrier, mask, site, 0); }

Word shuffle(unsigned mask, Word value, int source_lane, Site site) {
    stop_with_warp(Stop::shuffle, mask, site, value);
    return unsigned(source_lane) < warp_size ? warp_values[source_lane] : value;
}

unsigned ballot(unsigned mask, bool vote, Site site) {
    stop_with_warp(Stop::ballot, mask, site, vote);
    return warp_votes;
}

}  // namespace emulator
