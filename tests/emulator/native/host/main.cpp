// The library that every compiled kernel links to. It is one translation unit, so that the checks and the
// scheduler inline into each other.
#include "checks.h"
#include "scheduler.h"

extern "C" char* emulator_dynamic_shared_memory() { return emulator::dynamic_shared_memory; }

// Returns null if the launch succeeded. The caller allows one launch at a time.
extern "C" const emulator::Failure* emulator_launch(const emulator::Launch* request) {
    emulator::begin_checks(*request);
    emulator::run_grid(*request);
    return emulator::failed ? &emulator::failure : nullptr;
}
