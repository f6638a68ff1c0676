#pragma once

#include <rdma/fi_domain.h>
#include <sched.h>

#include <mutex>
#include <thread>

#include "device.h"
#include "memory_region.h"
#include "names.h"
#include "object.h"

namespace mlxq::fabric {

class Endpoint;

// There is no descriptor to wait on: a port is polled.
inline bool can_wait_with(fi_wait_obj kind) {
    return kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_YIELD;
}

class Fabric : public Object<Fabric, fid_fabric> {
public:
    explicit Fabric(void* context);

private:
    int open_domain(const fi_info* info, fid_domain** domain, void* context);
    int open_event_queue(const fi_eq_attr* attributes, fid_eq** queue, void* context);
};

// The endpoints that report to a queue or a counter. Reading that is what runs their protocol.
class EndpointSet {
public:
    void attach(Endpoint& endpoint);
    void detach(Endpoint& endpoint) { std::erase(endpoints_, &endpoint); }
    // With the domain's lock held. False if all were idle.
    bool progress() const;

private:
    std::vector<Endpoint*> endpoints_;
};

// One device. Its lock covers all that is opened from it.
class Domain : public Object<Domain, fid_domain> {
public:
    Domain(Fabric& fabric, const fi_info& info, void* context);

    uint32_t api() const { return fabric_->api_version; }
    const Settings& settings() const { return settings_; }
    const Device& device() const { return device_; }
    const Names& names() const { return names_; }

    Regions& regions() { return regions_; }

    // Takes no lock if the program has promised to make one call at a time (FI_THREAD_DOMAIN).
    std::unique_lock<std::mutex> lock() {
        return is_shared_ ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
    }

    // Repeats a poll until it returns true, or for `timeout` ms unless that is negative. After the
    // first millisecond it naps between idle polls.
    void wait_until(int timeout, const auto& poll) {
        using namespace std::chrono_literals;
        const auto start = std::chrono::steady_clock::now();
        while (!poll()) {
            const auto waited = std::chrono::steady_clock::now() - start;
            if (timeout >= 0 && waited >= timeout * 1ms) {
                return;
            }
            if (waited > 1ms && is_idle()) {
                std::this_thread::sleep_for(50us);
            }
        }
    }

    // Ends a poll. After many idle polls in a row it yields the CPU, which a peer may be waiting
    // for.
    void rest_unless(bool was_busy, std::unique_lock<std::mutex> held) {
        if (was_busy) {
            idle_polls_ = 0;
        } else if (idle_polls_ < settings_.spin) {
            ++idle_polls_;
        } else {
            held = {};
            sched_yield();
        }
    }

private:
    int open_address_vector(fi_av_attr* attributes, fid_av** vector, void* context);
    int open_completion_queue(fi_cq_attr* attributes, fid_cq** queue, void* context);
    int open_endpoint(const fi_info* info, fid_ep** endpoint, void* context);
    int open_counter(const fi_cntr_attr* attributes, fid_cntr** counter, void* context);
    int open_poll_set(fi_poll_attr* attributes, fid_poll** set);
    int register_buffer(const void* buffer, size_t size, uint64_t access, uint64_t offset,
                        uint64_t key, uint64_t flags, fid_mr** region, void* context);
    int register_buffers(const iovec* buffers, size_t count, uint64_t access, uint64_t offset,
                         uint64_t key, uint64_t flags, fid_mr** region, void* context);
    int register_described(const fi_mr_attr* attributes, uint64_t flags, fid_mr** region);

    bool is_idle() {
        const auto held = lock();
        return idle_polls_ == settings_.spin;
    }

    Use<Fabric> fabric_;
    Settings settings_ = read_settings();
    Device device_;
    Names names_;
    bool is_shared_;
    Regions regions_;
    std::mutex mutex_;
    unsigned idle_polls_ = 0;
};

}  // namespace mlxq::fabric
