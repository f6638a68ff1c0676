#pragma once

#include <mutex>

#include "kernel/context.h"
#include "kernel/netlink.h"
#include "wire/cable.h"

namespace mlxq::sim {

// One process's kernel, card and wire. It is made on first use and never destroyed, because
// programs use their devices until the last exit handler has run.
class Machine {
public:
    // The run's directory, or null outside `mlxq sim`.
    static const char* directory();
    // Null until the first Access, and in a child of the process that made it.
    static Machine* existing();

    // While one lives, its thread's libc calls are the model's own, and go straight through.
    class Inside {
    public:
        Inside();
        ~Inside();
        static bool now();

    private:
        bool was_inside_;
    };

    // Exclusive use of the machine.
    class Access {
    public:
        Access();
        Machine* operator->() const { return &machine_; }

    private:
        Inside inside_;
        Machine& machine_;
        std::unique_lock<std::mutex> lock_;
    };

    // Returns the program's descriptor.
    int open_device(unsigned function);
    Context& context(int descriptor) { return *contexts_.at(descriptor); }
    void closed(int descriptor);
    void unmapped(Range range);
    void at_exit();

    Netlink& netlink() { return netlink_; }
    // Null unless the program is the wire.
    Cable* program_wire() const;

    // Does all that is pending, and returns the number of frames moved.
    unsigned step();
    // A real card would have done what is pending long before the kernel got to a request.
    void catch_up();
    void announce_link_changes();

private:
    explicit Machine(const std::string& directory);
    static Machine& instance();

    unsigned work(unsigned send_budget, unsigned receive_budget);
    [[noreturn]] void run_freely();
    void start_thread();

    std::mutex mutex_;
    std::atomic<unsigned> waiting_{};
    const Config& config_;
    Chance chance_;
    std::unique_ptr<Wire> wire_;
    std::vector<Port> ports_;
    std::vector<bool> announced_up_;
    std::map<int, std::unique_ptr<Context>> contexts_;
    Netlink netlink_;
    bool thread_started_ = false;
    bool exiting_ = false;
};

}  // namespace mlxq::sim
