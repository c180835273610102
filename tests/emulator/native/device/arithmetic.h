// CUDA's bit, conversion and arithmetic functions.
//
// Only functions whose result is exactly defined are here. CUDA's exp and log differ from any host's in the
// last bit, so a kernel that calls them could pass on the emulator and give another model on a GPU.
#pragma once

#include "language.h"

namespace emulator {

template <class To, class From>
To same_bits(From value) {
    static_assert(sizeof(To) == sizeof(From));
    To result;
    __builtin_memcpy(&result, &value, sizeof result);
    return result;
}

// A GPU saturates where C++ leaves the result undefined.
template <class Integer>
Integer round_to_nearest(double value, Integer lowest, Integer for_nan) {
    if (value != value) return for_nan;
    double rounded = __builtin_rint(value);
    if (rounded <= double(lowest)) return lowest;
    if (rounded >= -double(lowest)) return ~lowest;
    return Integer(rounded);
}

constexpr int lowest_int = -__INT_MAX__ - 1;
constexpr long long lowest_long = -__LONG_LONG_MAX__ - 1;

}  // namespace emulator

inline unsigned __float_as_uint(float value) { return emulator::same_bits<unsigned>(value); }
inline int __float_as_int(float value) { return emulator::same_bits<int>(value); }
inline float __uint_as_float(unsigned bits) { return emulator::same_bits<float>(bits); }
inline float __int_as_float(int bits) { return emulator::same_bits<float>(bits); }
inline long long __double_as_longlong(double value) { return emulator::same_bits<long long>(value); }
inline double __longlong_as_double(long long bits) { return emulator::same_bits<double>(bits); }

inline int __float2int_rn(float value) { return emulator::round_to_nearest(value, emulator::lowest_int, 0); }
inline int __double2int_rn(double value) {
    return emulator::round_to_nearest(value, emulator::lowest_int, emulator::lowest_int);
}
inline long long __double2ll_rn(double value) {
    return emulator::round_to_nearest(value, emulator::lowest_long, emulator::lowest_long);
}
inline long long __float2ll_rn(float value) { return __double2ll_rn(value); }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }

inline unsigned __umulhi(unsigned left, unsigned right) { return emulator::Word(left) * right >> 32; }
inline unsigned long long __umul64hi(unsigned long long left, unsigned long long right) {
    return static_cast<unsigned __int128>(left) * right >> 64;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return (emulator::Word(high) << 32 | low) >> (shift & 31);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return (emulator::Word(high) << 32 | low) << (shift & 31) >> 32;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    emulator::Word bytes = emulator::Word(high) << 32 | low;
    unsigned result = 0;
    for (int position = 0; position < 4; ++position) {
        unsigned source = selectors >> 4 * position & 7;
        result |= unsigned(bytes >> 8 * source & 0xff) << 8 * position;
    }
    return result;
}

template <class T>
T __ldg(const T* address) {
    return *address;
}

#define memcpy __builtin_memcpy

// Overloads, not templates, so that a call with mixed types is ambiguous here when it is in CUDA.
#define EMULATOR_MIN_MAX(Result, Left, Right)                                         \
    inline Result min(Left left, Right right) { return left < right ? left : right; } \
    inline Result max(Left left, Right right) { return left > right ? left : right; }
#define EMULATOR_INTEGER_FUNCTIONS(Integer)                                \
    EMULATOR_MIN_MAX(Integer, Integer, Integer)                            \
    EMULATOR_MIN_MAX(unsigned Integer, unsigned Integer, unsigned Integer) \
    EMULATOR_MIN_MAX(unsigned Integer, Integer, unsigned Integer)          \
    EMULATOR_MIN_MAX(unsigned Integer, unsigned Integer, Integer)          \
    inline Integer abs(Integer value) { return value < 0 ? -value : value; }

EMULATOR_INTEGER_FUNCTIONS(int)
EMULATOR_INTEGER_FUNCTIONS(long)
EMULATOR_INTEGER_FUNCTIONS(long long)
inline long long llabs(long long value) { return abs(value); }

#define EMULATOR_UNARY(name)                  \
    extern "C" double name(double) noexcept;  \
    extern "C" float name##f(float) noexcept; \
    inline float name(float value) { return name##f(value); }
#define EMULATOR_BINARY(name)                        \
    extern "C" double name(double, double) noexcept; \
    extern "C" float name##f(float, float) noexcept; \
    inline float name(float left, float right) { return name##f(left, right); }

EMULATOR_UNARY(fabs)
EMULATOR_UNARY(rint)
EMULATOR_UNARY(floor)
EMULATOR_UNARY(ceil)
EMULATOR_UNARY(trunc)
EMULATOR_UNARY(sqrt)
EMULATOR_BINARY(fmin)
EMULATOR_BINARY(fmax)
EMULATOR_BINARY(copysign)
extern "C" double ldexp(double, int) noexcept;
extern "C" float ldexpf(float, int) noexcept;

#define EMULATOR_FLOAT_FUNCTIONS(Float)                                     \
    inline Float abs(Float value) { return fabs(value); }                   \
    inline bool isnan(Float value) { return __builtin_isnan(value); }       \
    inline bool isinf(Float value) { return __builtin_isinf(value); }       \
    inline bool isfinite(Float value) { return __builtin_isfinite(value); } \
    inline bool signbit(Float value) { return __builtin_signbit(value); }
#define EMULATOR_FLOAT_MIN_MAX(Result, Left, Right)                                         \
    inline Result min(Left left, Right right) { return fmin(Result(left), Result(right)); } \
    inline Result max(Left left, Right right) { return fmax(Result(left), Result(right)); }

EMULATOR_FLOAT_FUNCTIONS(float)
EMULATOR_FLOAT_FUNCTIONS(double)
EMULATOR_FLOAT_MIN_MAX(float, float, float)
EMULATOR_FLOAT_MIN_MAX(double, double, double)
EMULATOR_FLOAT_MIN_MAX(double, float, double)
EMULATOR_FLOAT_MIN_MAX(double, double, float)
