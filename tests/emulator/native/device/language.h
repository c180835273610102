// CUDA's keywords, built-in variables and vector types.
//
// Nothing under device/ includes a system header. NVRTC has none, so a kernel that leans on one should
// fail here too, and a kernel is free to define names such as int64_t for itself.
#pragma once

#include "../interface.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

// Other threads do change a kernel's arrays while it waits at a barrier, so g++ must not assume otherwise.
#define __restrict__

// One block runs at a time, so a static variable is shared by exactly its threads. The alignment is larger
// than any variable, which leaves a gap after each for an overrun to land in.
#define __shared__ static __attribute__((used, aligned(EMULATOR_SHARED_SPACING)))

using size_t = decltype(sizeof(0));
using dim3 = emulator::Index;

// The scheduler rewrites these on each switch. To one thread they are constant, and saying so keeps their
// loads from being instrumented.
extern "C" const dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = emulator::warp_size;

#define EMULATOR_VECTOR_TYPES(name, Element)                                                        \
    struct alignas(2 * sizeof(Element)) name##2 { Element x, y; };                                  \
    struct alignas(sizeof(Element) < 4 ? 4 * sizeof(Element) : 16) name##4 { Element x, y, z, w; }; \
    inline name##2 make_##name##2(Element x, Element y) { return {x, y}; }                          \
    inline name##4 make_##name##4(Element x, Element y, Element z, Element w) { return {x, y, z, w}; }

EMULATOR_VECTOR_TYPES(uchar, unsigned char)
EMULATOR_VECTOR_TYPES(short, short)
EMULATOR_VECTOR_TYPES(ushort, unsigned short)
EMULATOR_VECTOR_TYPES(int, int)
EMULATOR_VECTOR_TYPES(uint, unsigned)
EMULATOR_VECTOR_TYPES(longlong, long long)
EMULATOR_VECTOR_TYPES(ulonglong, unsigned long long)
EMULATOR_VECTOR_TYPES(float, float)
EMULATOR_VECTOR_TYPES(double, double)
#undef EMULATOR_VECTOR_TYPES
