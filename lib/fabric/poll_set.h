#pragma once

#include <list>

#include "completion_queue.h"
#include "counter.h"

namespace mlxq::fabric {

// Drives several completion queues and counters, and says which have something new.
class PollSet : public Object<PollSet, fid_poll> {
public:
    explicit PollSet(Domain& domain);

private:
    // One of the two is set.
    struct Member {
        fid_t object = nullptr;
        std::optional<Use<CompletionQueue>> queue = {};
        std::optional<Use<Counter>> counter = {};
        uint64_t reported = 0;

        bool take_news();
    };

    int poll(void** contexts, int room);
    int add(fid_t object, uint64_t flags);
    int remove(fid_t object, uint64_t flags);

    Use<Domain> domain_;
    std::list<Member> members_;
};

}  // namespace mlxq::fabric
