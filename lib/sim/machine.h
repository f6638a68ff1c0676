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
    // Null until the first Access, and in a child of the process that made it.
    static Machine* existing();

    // While one lives, its thread's libc calls are the model's own, and go straight through.
    // ThreadSanitizer looks away too, as it does from a kernel and from DMA.
    class Inside {
    public:
        Inside();
        ~Inside();
        static bool now();

    private:
        bool was_inside_;
    };

    // Exclusive use of the machine, for a thread that is Inside whenever it uses it.
    class Lock {
    public:
        Lock();
        Machine* operator->() const { return &machine_; }

    private:
        Machine& machine_;
        std::unique_lock<std::mutex> lock_;
    };

    class Access : Inside, public Lock {};

    // Refuses unless the function's uverbs node is there, and may be opened.
    void require_node(unsigned function);
    // Returns the program's descriptor.
    int open_device(unsigned function);
    Context& context(int descriptor) { return *devices_.at(descriptor); }
    // Makes a descriptor, or a copy of one, lead to a context. That lives until the last is closed.
    void refer(int descriptor, Context& context);
    void closed(int descriptor);
    void unmapped(Range range);
    void at_exit();

    // On the switch, gives the process its host and that host's addresses.
    void join_wire() { wire_->join(); }
    Netlink& netlink() { return netlink_; }
    // Null unless the program is the wire.
    Cable* program_wire() const;

    // Does all that is pending, and returns the number of frames moved.
    unsigned step();
    // A real card would have done what is pending long before the kernel got to a request.
    void catch_up();
    // Lets staged faults take effect, and tells the program of what has changed.
    void announce_changes();
    // For --check-doorbells: this thread has just written a register.
    void doorbell_written();

private:
    // As the program last heard of it.
    struct Link {
        bool up;
        bool has_carrier;
        bool has_interface;
    };

    static Link link_of(unsigned port);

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
    std::vector<Link> announced_;
    std::vector<std::unique_ptr<Context>> contexts_;
    std::map<int, Context*> devices_;
    // They outlive their context, or closing that would hang them up.
    std::map<int, std::shared_ptr<EventFile>> event_files_;
    Netlink netlink_;
    std::thread::id first_ringer_;
    bool several_ringers_ = false;
    bool thread_started_ = false;
    bool exiting_ = false;
};

}  // namespace mlxq::sim
