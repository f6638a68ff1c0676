#pragma once

#include <vector>

#include "domain.h"

namespace mlxq::fabric {

// It grows instead of overflowing.
class CompletionQueue : public Object<CompletionQueue, fid_cq>, public EndpointSet {
public:
    struct Entry {
        fi_cq_tagged_entry fields;  // Each shorter format is a prefix of this one.
        fi_addr_t source = FI_ADDR_NOTAVAIL;
        size_t overflow = 0;
        int error = 0;
        msg::Status status = msg::Status::ok;
    };

    CompletionQueue(Domain& domain, fi_cq_format format, void* context);

    Domain& domain() const { return *domain_; }
    bool empty() const { return popped_ == pushed_; }

    // Returns a blank entry. The caller must hold the domain's lock, and fill the entry before
    // releasing it.
    Entry& push() {
        if (pushed_ - popped_ == ring_.size()) [[unlikely]] {
            grow();
        }
        return *std::construct_at(&at(pushed_++));
    }

private:
    Entry& at(size_t position) { return ring_[position & (ring_.size() - 1)]; }
    void grow();
    bool was_just_drained();

    ssize_t read(void* entries, size_t count) { return read_from(entries, count, nullptr); }
    ssize_t read_from(void* entries, size_t count, fi_addr_t* sources);
    ssize_t read_error(fi_cq_err_entry* entry, uint64_t flags);
    ssize_t wait(void* entries, size_t count, const void* condition, int timeout) {
        return wait_from(entries, count, nullptr, condition, timeout);
    }
    ssize_t wait_from(void* entries, size_t count, fi_addr_t* sources, const void* condition,
                      int timeout);
    int signal();

    Use<Domain> domain_;
    size_t entry_size_;
    std::vector<Entry> ring_;  // Its size is a power of two.
    size_t pushed_ = 0;
    size_t popped_ = 0;
    uint64_t drained_until_ = 0;  // A TSC value, or 0.
    std::atomic<bool> signalled_ = false;
};

}  // namespace mlxq::fabric
