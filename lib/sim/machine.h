#pragma once

#include <mutex>
#include <thread>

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
    // Returns null before the first Access, and in a forked child of the process that made the
    // machine.
    static Machine* existing();

    // Marks this thread as running the model's own code, so its libc calls are not intercepted.
    // ThreadSanitizer ignores its accesses too, as it would those of a kernel or of DMA.
    class Inside {
    public:
        Inside();
        ~Inside();
        static bool now();

    private:
        bool was_inside_;
    };

    // Gives exclusive use of the machine. The thread must be Inside whenever it uses the machine.
    class Lock {
    public:
        Lock();
        Machine* operator->() const { return &machine_; }

    private:
        Machine& machine_;
        std::unique_lock<std::mutex> lock_;
    };

    class Access : Inside, public Lock {};

    // Throws Refusal unless the function's uverbs node exists and may be opened.
    void require_node(unsigned function);
    // Opens a uverbs node, and returns the file descriptor for the program.
    int open_device(unsigned function);
    Context& context(int descriptor) { return *devices_.at(descriptor); }
    // Ties a file descriptor, or a duplicate, to a context. The context lives until the last of
    // them is closed.
    void refer(int descriptor, Context& context);
    void closed(int descriptor);
    void unmapped(Range range);
    void at_exit();

    // On the switch, gives the process its host and that host's addresses.
    void join_wire() { wire_->join(); }
    Netlink& netlink() { return netlink_; }
    // Returns null unless the program itself injects and captures the port's frames.
    Cable* program_wire(unsigned port) const { return wire_->program_cable(port); }

    // Does all that is pending, and returns the number of frames moved.
    unsigned step();
    // Called before a system call is served, as a real card would have finished its pending work by
    // then.
    void catch_up();
    // Lets staged faults take effect, and tells the program of what has changed.
    void announce_changes();
    // For --check-doorbells: this thread has just written a register.
    void doorbell_written();

private:
    // A port's state, as last announced to the program.
    struct Link {
        bool up;
        bool has_carrier;
        bool has_interface;
    };

    static Link link_of(unsigned port);

    explicit Machine(const std::string& directory);
    static Machine& instance();

    // `input_budget` is for the ports that are fed by a capture or a generator.
    unsigned work(unsigned send_budget, unsigned receive_budget, unsigned input_budget);
    [[noreturn]] void run_freely();
    void start_thread();

    std::mutex mutex_;
    std::atomic<unsigned> waiting_{};
    const Config& config_;
    Chance chance_;
    std::unique_ptr<Wire> wire_;
    std::vector<RuleTables> rules_;
    std::vector<Port> ports_;
    std::vector<Link> announced_;
    std::vector<std::unique_ptr<Context>> contexts_;
    std::map<int, Context*> devices_;
    // These outlive their context, as closing it must not hang up the program's event descriptors.
    std::map<int, std::shared_ptr<EventFile>> event_files_;
    Netlink netlink_;
    std::thread::id first_ringer_;
    bool several_ringers_ = false;
    bool thread_started_ = false;
    bool exiting_ = false;
};

}  // namespace mlxq::sim
