// Describes each kernel to Python. The compiler reports the parameter types, so nothing has to parse C++.
#pragma once

#include "../interface.h"

namespace emulator {

// Mirrored in library.py, as is Export.
struct Parameter {
    char kind;  // NumPy's letter for the scalar or the pointee; 'V' for a struct or void
    bool is_pointer;
    bool is_const;
    int size;
};

struct Export {
    void (*run)(const Word* arguments);
    const Parameter* parameters;
    int parameter_count;
    int max_threads;
};

template <class T>
constexpr char kind_of() {
    if constexpr (__is_class(T) || __is_union(T)) return 'V';
    else if constexpr (__is_enum(T)) return kind_of<__underlying_type(T)>();
    else if constexpr (__is_same(T, bool)) return 'b';
    else if constexpr (__is_same(T, float) || __is_same(T, double)) return 'f';
    else return T(-1) < T(0) ? 'i' : 'u';
}

template <class T>
constexpr Parameter parameter_of{kind_of<T>(), false, false, sizeof(T)};
template <class T>
constexpr Parameter parameter_of<T*>{kind_of<T>(), true, false, sizeof(T)};
template <class T>
constexpr Parameter parameter_of<const T*>{kind_of<T>(), true, true, sizeof(T)};
template <>
constexpr Parameter parameter_of<void*>{'V', true, false, 1};
template <>
constexpr Parameter parameter_of<const void*>{'V', true, true, 1};

template <auto kernel>
struct Exporter;

template <class... Parameters, void (*kernel)(Parameters...)>
struct Exporter<kernel> {
    static_assert(((sizeof(Parameters) <= sizeof(Word)) && ...), "pass structs to a kernel by pointer");
    static constexpr int count = sizeof...(Parameters);
    static constexpr Parameter parameters[count + 1] = {parameter_of<Parameters>...};

    // The arguments lie in Python's memory, which the bounds check would refuse.
    template <int... positions>
    __attribute__((no_sanitize("thread"))) static void run(const Word* arguments) {
        kernel(*reinterpret_cast<const Parameters*>(arguments + positions)...);
    }

    static constexpr Export describe(int max_threads, int /* blocks per multiprocessor */ = 0) {
        return {run<__integer_pack(count)...>, parameters, count, max_threads};
    }
};

}  // namespace emulator

// The arguments after the name are those of the kernel's __launch_bounds__.
#define EMULATOR_EXPORT(kernel, ...)                             \
    extern "C" const emulator::Export emulator_export_##kernel = \
        emulator::Exporter<kernel>::describe(__VA_ARGS__);

// The linker's names for the two ends of the module's code and constants.
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _edata[];
extern "C" const char* const emulator_image[2] = {__ehdr_start, _edata};
