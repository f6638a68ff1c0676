#include "kernel/doorbell_trap.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <csignal>
#include <set>

#include "machine.h"

namespace mlxq::sim {
namespace {

std::set<uint8_t*>& trapped_pages() {
    static auto* const pages = new std::set<uint8_t*>;  // Programs send from exit handlers.
    return *pages;
}

#ifdef __x86_64__

constexpr greg_t single_step_flag = 1 << 8;

// A doorbell write between its page fault and the single-step trap that follows. Its thread holds
// the machine's lock meanwhile.
struct Write {
    Machine::Lock machine;
    uint8_t* page = nullptr;
    sigset_t mask{};
};

[[gnu::tls_model("initial-exec")]] thread_local Write* pending = nullptr;

struct sigaction previous_fault;
struct sigaction previous_step;

// Passes a signal that is not about a doorbell on to the program's own handler.
void pass_on(const struct sigaction& previous, int number, siginfo_t* info, void* context) {
    if ((previous.sa_flags & SA_SIGINFO) != 0) {
        previous.sa_sigaction(number, info, context);
    } else if (previous.sa_handler != SIG_DFL && previous.sa_handler != SIG_IGN) {
        previous.sa_handler(number);
    } else {
        std::signal(number, SIG_DFL);
        std::raise(number);
    }
}

bool begin_write(void* address, ucontext_t& thread) {
    if (Machine::Inside::now() || Machine::existing() == nullptr) {
        return false;
    }
    const Machine::Inside inside;
    auto write = std::make_unique<Write>();
    write->page = static_cast<uint8_t*>(address) -
                  reinterpret_cast<uintptr_t>(address) % Hardware::page_size();
    if (!trapped_pages().contains(write->page)) {
        return false;
    }
    mprotect(write->page, Hardware::page_size(), PROT_READ | PROT_WRITE);
    // Signals are blocked for this one instruction, as no handler of the program's may run while
    // the machine is locked.
    write->mask = thread.uc_sigmask;
    for (int number = 1; number < NSIG; ++number) {
        sigaddset(&thread.uc_sigmask, number);
    }
    sigdelset(&thread.uc_sigmask, SIGTRAP);
    thread.uc_mcontext.gregs[REG_EFL] |= single_step_flag;
    pending = write.release();
    return true;
}

void on_fault(int number, siginfo_t* info, void* context) {
    const int error = errno;
    if (info->si_code != SEGV_ACCERR ||
        !begin_write(info->si_addr, *static_cast<ucontext_t*>(context))) {
        pass_on(previous_fault, number, info, context);
    }
    errno = error;
}

void on_step(int number, siginfo_t* info, void* context) {
    if (pending == nullptr) {
        return pass_on(previous_step, number, info, context);
    }
    const Machine::Inside inside;
    const std::unique_ptr<Write> write(std::exchange(pending, nullptr));
    const int error = errno;
    auto& thread = *static_cast<ucontext_t*>(context);
    thread.uc_mcontext.gregs[REG_EFL] &= ~single_step_flag;
    // The kernel's frame has room for its own 64 signals only, and not for a whole sigset_t.
    std::memcpy(&thread.uc_sigmask, &write->mask, sizeof(uint64_t));
    mprotect(write->page, Hardware::page_size(), PROT_READ);
    write->machine->doorbell_written();
    errno = error;
}

void install_handlers() {
    struct sigaction action {};
    action.sa_flags = SA_SIGINFO;
    sigfillset(&action.sa_mask);
    action.sa_sigaction = on_fault;
    sigaction(SIGSEGV, &action, &previous_fault);
    action.sa_sigaction = on_step;
    sigaction(SIGTRAP, &action, &previous_step);
}

#else

void install_handlers() {}  // `mlxq sim` refuses the option here.

#endif

}  // namespace

void trap_writes_to(void* page) {
    static std::once_flag installed;
    std::call_once(installed, install_handlers);
    trapped_pages().insert(static_cast<uint8_t*>(page));
    mprotect(page, Hardware::page_size(), PROT_READ);
}

void forget_trapped_pages(Range range) {
    std::erase_if(trapped_pages(), [&](const uint8_t* page) {
        return range.overlaps({reinterpret_cast<uintptr_t>(page), 1});
    });
}

}  // namespace mlxq::sim
