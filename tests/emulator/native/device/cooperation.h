// Barriers, warp operations and atomics: the ways in which threads work together.
#pragma once

#include "language.h"

// As a default argument this is evaluated at the call, so it names the kernel's line and not this file's.
#define EMULATOR_SITE emulator::Site site = emulator::here()

namespace emulator {

constexpr Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }

inline int lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warp_size;
}

// The unary plus promotes narrow integers and refuses structs, as CUDA's overloads do. A source outside the
// caller's group of `width` lanes leaves it its own value.
template <class T>
auto shuffle_in_group(unsigned mask, T value, int source_lane, int width, Site site) {
    auto promoted = +value;
    Word word = 0;
    __builtin_memcpy(&word, &promoted, sizeof promoted);
    bool in_group = (source_lane & -width) == (lane() & -width);
    word = shuffle(mask, word, in_group ? source_lane : -1, site);
    __builtin_memcpy(&promoted, &word, sizeof promoted);
    return promoted;
}

// Threads switch only at barriers and warp operations, so a plain load and store is atomic. They are kept
// from the instrumentation, which would report them as plain.
template <class T, class Combine>
__attribute__((no_sanitize("thread"), noinline)) T read_modify_write(T* address, T operand, Combine combine) {
    T old = *address;
    *address = combine(old, operand);
    return old;
}

template <class T, class Combine>
T atomically(T* address, T operand, Combine combine) {
#ifdef __SANITIZE_THREAD__
    check_atomic(address, sizeof(T));
#endif
    return read_modify_write(address, operand, combine);
}

}  // namespace emulator

inline void __syncthreads(EMULATOR_SITE) { emulator::meet_block(false, site); }
inline int __syncthreads_count(int vote, EMULATOR_SITE) { return emulator::meet_block(vote, site); }
inline int __syncthreads_or(int vote, EMULATOR_SITE) { return emulator::meet_block(vote, site) != 0; }
inline int __syncthreads_and(int vote, EMULATOR_SITE) { return emulator::meet_block(!vote, site) == 0; }
inline void __syncwarp(unsigned mask = ~0u, EMULATOR_SITE) { emulator::meet_warp(mask, site); }

inline unsigned __ballot_sync(unsigned mask, int vote, EMULATOR_SITE) {
    return emulator::ballot(mask, vote, site);
}
inline int __any_sync(unsigned mask, int vote, EMULATOR_SITE) {
    return emulator::ballot(mask, vote, site) != 0;
}
inline int __all_sync(unsigned mask, int vote, EMULATOR_SITE) {
    return emulator::ballot(mask, !vote, site) == 0;
}

template <class T>
auto __shfl_sync(unsigned mask, T value, int source, int width = warpSize, EMULATOR_SITE) {
    int source_lane = (emulator::lane() & -width) | (source & (width - 1));
    return emulator::shuffle_in_group(mask, value, source_lane, width, site);
}

template <class T>
auto __shfl_up_sync(unsigned mask, T value, int distance, int width = warpSize, EMULATOR_SITE) {
    return emulator::shuffle_in_group(mask, value, emulator::lane() - distance, width, site);
}

template <class T>
auto __shfl_down_sync(unsigned mask, T value, int distance, int width = warpSize, EMULATOR_SITE) {
    return emulator::shuffle_in_group(mask, value, emulator::lane() + distance, width, site);
}

// Unlike the other shuffles, this one may read from an earlier group.
template <class T>
auto __shfl_xor_sync(unsigned mask, T value, int flipped_bits, int width = warpSize, EMULATOR_SITE) {
    int source_lane = emulator::lane() ^ flipped_bits;
    bool earlier = source_lane < emulator::lane();
    return emulator::shuffle_in_group(mask, value, source_lane, earlier ? warpSize : width, site);
}

// Only the overloads that CUDA has: there is no atomicAdd for long long.
#define EMULATOR_ATOMIC(name, T, result)                                                           \
    inline T name(T* address, T value) {                                                           \
        return emulator::atomically(address, value, [](T old, T operand) -> T { return result; }); \
    }
#define EMULATOR_ORDER_ATOMICS(T)                                \
    EMULATOR_ATOMIC(atomicMin, T, operand < old ? operand : old) \
    EMULATOR_ATOMIC(atomicMax, T, operand > old ? operand : old)
#define EMULATOR_INTEGER_ATOMICS(T)                                                              \
    EMULATOR_ORDER_ATOMICS(T)                                                                    \
    EMULATOR_ATOMIC(atomicAdd, T, old + operand)                                                 \
    EMULATOR_ATOMIC(atomicAnd, T, old& operand)                                                  \
    EMULATOR_ATOMIC(atomicOr, T, old | operand)                                                  \
    EMULATOR_ATOMIC(atomicXor, T, old ^ operand)                                                 \
    EMULATOR_ATOMIC(atomicExch, T, operand)                                                      \
    inline T atomicCAS(T* address, T expected, T value) {                                        \
        auto replace = [expected](T old, T operand) { return old == expected ? operand : old; }; \
        return emulator::atomically(address, value, replace);                                    \
    }

EMULATOR_INTEGER_ATOMICS(int)
EMULATOR_INTEGER_ATOMICS(unsigned)
EMULATOR_INTEGER_ATOMICS(unsigned long long)
EMULATOR_ORDER_ATOMICS(long long)
EMULATOR_ATOMIC(atomicSub, int, old - operand)
EMULATOR_ATOMIC(atomicSub, unsigned, old - operand)
