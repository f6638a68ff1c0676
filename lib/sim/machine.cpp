#include "machine.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "kernel/descriptors.h"
#include "kernel/sysfs.h"

// These belong to ThreadSanitizer, and are null unless the program runs under it.
extern "C" {
[[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);
}

namespace mlxq::sim {
namespace {

using namespace std::chrono_literals;

constexpr unsigned unlimited = 1U << 20;       // More than a wire holds, unless it is endless.
constexpr unsigned max_ring_slots = 1U << 15;  // Bounds a round that another thread keeps feeding.
constexpr unsigned batch = 256;
constexpr auto shortest_nap = 20us;
constexpr auto longest_nap = 1000us;

[[gnu::tls_model("initial-exec")]] thread_local bool inside = false;

std::atomic<Machine*> the_machine;
std::atomic<pid_t> owner;

// A forked child has no card thread and must not use its parent's queues, so it starts afresh.
void forget_in_child() {
    the_machine = nullptr;
    own_host = nullptr;
}

}  // namespace

Machine::Inside::Inside() : was_inside_(std::exchange(inside, true)) {
    if (AnnotateIgnoreWritesBegin != nullptr) {
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);  // It covers reads too.
    }
}

Machine::Inside::~Inside() {
    if (AnnotateIgnoreWritesEnd != nullptr) {
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    }
    inside = was_inside_;
}

bool Machine::Inside::now() {
    return inside;
}

Machine::Lock::Lock() : machine_(instance()), lock_(machine_.mutex_, std::try_to_lock) {
    if (!lock_) {
        ++machine_.waiting_;
        lock_.lock();
        --machine_.waiting_;
    }
}

const char* Machine::directory() {
    static const char* const path = [] {
        const char* value = std::getenv(directory_variable);
        return value != nullptr ? strdup(value) : nullptr;
    }();
    return path;
}

Machine* Machine::existing() {
    Machine* machine = the_machine;
    // The pid is checked because vfork runs no pthread_atfork handler.
    return machine != nullptr && owner == getpid() ? machine : nullptr;
}

Machine& Machine::instance() {
    if (Machine* machine = the_machine) {
        return *machine;
    }
    static std::mutex making;
    const std::lock_guard lock(making);
    if (the_machine == nullptr) {
        require(directory() != nullptr, ENODEV);
        the_machine = new Machine(directory());
        if (owner.exchange(getpid()) == 0) {
            pthread_atfork(nullptr, nullptr, forget_in_child);
        }
    }
    return *the_machine;
}

Machine::Machine(const std::string& directory)
    : config_(open_state(directory).config),
      chance_(config_.seeded, config_.seed),
      wire_(make_wire(config_.wire, directory)) {
    rules_.reserve(config_.ports);
    ports_.reserve(config_.ports);
    for (unsigned port = 0; port < config_.ports; ++port) {
        ports_.emplace_back(port, *wire_, rules_.emplace_back(port));
        announced_.push_back(link_of(port));
    }
}

void Machine::require_node(unsigned function) {
    announce_changes();
    const std::string node = fmt::format("{}/dev/infiniband/uverbs{}", directory(), function);
    require(access(node.c_str(), F_OK) == 0, ENOENT);
    require(!run().faults.active(Fault::no_access, function * run().card().ports_per_function()),
            EACCES);
}

int Machine::open_device(unsigned function) {
    require_node(function);
    join_wire();
    const size_t each = run().card().ports_per_function();
    auto ports = std::span(ports_).subspan(function * each);
    ports = ports.first(std::min(each, ports.size()));
    if (!run().has_rdma_port(ports.back().index())) {
        ports = ports.first(1);
    }
    auto context = std::make_unique<Context>(function, ports, rules_, chance_);
    context->on_event_file = [this](int descriptor, std::shared_ptr<EventFile> file) {
        event_files_[descriptor] = std::move(file);
        mark(descriptor, DescriptorKind::events);
    };
    if (!config_.stepped && !std::exchange(thread_started_, true)) {
        start_thread();
    }
    const int descriptor = context->share();
    refer(descriptor, *contexts_.emplace_back(std::move(context)));
    return descriptor;
}

void Machine::refer(int descriptor, Context& context) {
    devices_[descriptor] = &context;
    mark(descriptor, DescriptorKind::device);
}

void Machine::closed(int descriptor) {
    netlink_.close(descriptor);
    event_files_.erase(descriptor);
    for (const auto& context : contexts_) {
        context->close_channel(descriptor);
    }
    const auto device = devices_.extract(descriptor);
    const auto refers = [&](const auto& other) { return other.second == device.mapped(); };
    if (device && std::ranges::none_of(devices_, refers)) {
        catch_up();
        device.mapped()->close();
        std::erase_if(contexts_, [&](const auto& each) { return each.get() == device.mapped(); });
    }
}

void Machine::unmapped(Range range) {
    for (const auto& context : contexts_) {
        context->unmapped(range);
    }
}

// Sends what was posted, and then stops the card's thread so that the exit cuts no frame short.
void Machine::at_exit() {
    exiting_ = true;
    for (const auto& context : contexts_) {
        context->send(config_.stepped ? 0 : max_ring_slots);
        if (config_.stepped) {
            context->check_nothing_unrung();
        }
    }
}

unsigned Machine::work(unsigned send_budget, unsigned receive_budget, unsigned input_budget) {
    announce_changes();
    unsigned frames = 0;
    bool sends_left = false;
    for (const auto& context : contexts_) {
        frames += context->send(send_budget);
        sends_left |= wire_->pacing() == Pacing::lossless && context->sending();
    }
    wire_->flush();
    // A replay must not outrun the sends, or a forwarding program would have to drop.
    for (Port& port : ports_) {
        const Pacing pacing = wire_->pacing_of(port.index());
        if (pacing != Pacing::lossless || !sends_left) {
            frames += port.receive(pacing == Pacing::immediate ? receive_budget : input_budget);
        }
    }
    for (const auto& context : contexts_) {
        context->finish();
    }
    return frames;
}

unsigned Machine::step() {
    recent_writes().restart();
    const unsigned frames = work(max_ring_slots, unlimited, unlimited);
    // If this is the only thread that has rung a doorbell, no post can be half done.
    if (!several_ringers_ && first_ringer_ == std::this_thread::get_id()) {
        for (const auto& context : contexts_) {
            context->check_nothing_unrung(true);
        }
    }
    return frames;
}

void Machine::catch_up() {
    if (config_.stepped) {
        announce_changes();
    } else {
        work(max_ring_slots, unlimited, 0);
    }
}

Machine::Link Machine::link_of(unsigned port) {
    return {run().link_up(port), run().has_carrier(port), run().has_interface(port)};
}

void Machine::announce_changes() {
    run().faults.advance();
    update_sysfs(directory(), run());
    for (const auto& context : contexts_) {
        context->follow_faults();
    }
    for (unsigned port = 0; port < ports_.size(); ++port) {
        const Link link = link_of(port);
        const Link before = std::exchange(announced_[port], link);
        if (link.has_interface != before.has_interface ||
            (link.has_interface && link.has_carrier != before.has_carrier)) {
            netlink_.announce_link(port);
        }
        for (const auto& context : contexts_) {
            if (link.up != before.up) {
                context->announce_link(port, link.up);
            }
        }
    }
}

// Doorbells are checked exactly only while one thread rings them. While the page is writable for
// one thread, another thread's write would not be trapped.
void Machine::doorbell_written() {
    if (first_ringer_ == std::thread::id()) {
        first_ringer_ = std::this_thread::get_id();
    }
    several_ringers_ |= first_ringer_ != std::this_thread::get_id();
    for (const auto& context : contexts_) {
        context->poll_doorbells(!several_ringers_);
    }
}

void Machine::start_thread() {
    // The thread starts with every signal blocked, as signals are meant for the program's threads.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread thread([this] { run_freely(); });
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    pthread_setname_np(thread.native_handle(), "mlxq-sim");
    pthread_setaffinity_np(thread.native_handle(), sizeof run().cpus, &run().cpus);
    thread.detach();
}

void Machine::run_freely() {
    const Inside always;
    const unsigned most = std::max(batch, config_.compress);
    for (auto nap = shortest_nap;;) {
        bool busy = false;
        bool exiting = false;
        auto delay = 0us;
        {
            const std::lock_guard lock(mutex_);
            exiting = exiting_;
            const unsigned receive_budget = chance_.up_to(most);
            busy = !exiting && work(chance_.up_to(most), receive_budget, receive_budget) != 0;
            delay = chance_.one_in(8) ? chance_.up_to(200) * 1us : 0us;
        }
        nap = busy ? shortest_nap : std::min(nap + nap / 4, longest_nap);
        // Without a sleep, a busy card would take the lock again before a waiting thread could get
        // it.
        if (exiting || waiting_ != 0 || delay != 0us) {
            std::this_thread::sleep_for(nap + delay);
        } else if (!busy) {
            wire_->wait(nap);
        }
    }
}

}  // namespace mlxq::sim
