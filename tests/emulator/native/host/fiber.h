// Fibers: stacks that hand the processor to one another, so that a thread can stop at a barrier.
#pragma once

#include <cstddef>

#if defined(__x86_64__) && !defined(EMULATOR_PORTABLE_FIBERS)

// swapcontext makes a system call to save the signal mask, and a shuffle takes 32 switches. This saves only
// the registers that a callee must preserve.
extern "C" __attribute__((visibility("hidden"))) void emulator_switch_stack(void** save, void* load);
asm(R"(
    .pushsection .text
    emulator_switch_stack:
        push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
        mov %rsp, (%rdi)
        mov %rsi, %rsp
        pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
        ret
    .popsection
)");

namespace emulator {

class Fiber {
public:
    void start(char* stack, std::size_t size, void (*entry)()) {
        // The six saved registers, the address to return to, and a null caller, which also leaves the
        // stack aligned as a call would.
        void** frame = reinterpret_cast<void**>(stack + size) - 8;
        frame[6] = reinterpret_cast<void*>(entry);
        frame[7] = nullptr;
        stack_pointer = frame;
    }

    void switch_to(Fiber& next) { emulator_switch_stack(&stack_pointer, next.stack_pointer); }

private:
    void* stack_pointer;
};

}  // namespace emulator

#else

#include <ucontext.h>

namespace emulator {

class Fiber {
public:
    void start(char* stack, std::size_t size, void (*entry)()) {
        getcontext(&context);
        context.uc_stack.ss_sp = stack;
        context.uc_stack.ss_size = size;
        context.uc_link = nullptr;
        makecontext(&context, entry, 0);
    }

    void switch_to(Fiber& next) { swapcontext(&context, &next.context); }

private:
    ucontext_t context;
};

}  // namespace emulator

#endif
