#pragma once

#include "domain.h"

namespace mlxq::fabric {

// Counts the operations that have succeeded and those that have failed, with or without an entry in
// a completion queue.
class Counter : public Object<Counter, fid_cntr>, public EndpointSet {
public:
    struct Values {
        uint64_t successes = 0;
        uint64_t errors = 0;
    };

    Counter(Domain& domain, void* context);

    Domain& domain() const { return *domain_; }
    // With the domain's lock held.
    void count(bool succeeded) {
        ++(succeeded ? values_.successes : values_.errors);
        ++changes_;
    }
    // Unlike the values, which the program can set, this only rises.
    uint64_t changes() const { return changes_; }

private:
    using Field = uint64_t Values::*;

    Values poll();
    template <Field field>
    uint64_t read() {
        return poll().*field;
    }
    template <Field field, bool adds>
    int change(uint64_t value) {
        const auto lock = domain_->lock();
        values_.*field = adds ? values_.*field + value : value;
        ++changes_;
        return 0;
    }
    int wait(uint64_t threshold, int timeout);

    Use<Domain> domain_;
    Values values_;
    uint64_t changes_ = 0;
};

}  // namespace mlxq::fabric
