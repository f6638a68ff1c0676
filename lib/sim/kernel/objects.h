// What the kernel keeps for each verbs object. An object holds a reference to each one that it
// uses, which makes that one busy.
#pragma once

#include <infiniband/verbs.h>

#include <map>
#include <memory>

#include "card/doorbell.h"
#include "card/port.h"
#include "kernel/command.h"
#include "kernel/event_file.h"
#include "kernel/rule_tables.h"

namespace mlxq::sim {

struct Mr {
    std::shared_ptr<ProtectionDomain> pd;
    uint32_t lkey;
    std::shared_ptr<void> locked_pages;
};

struct Cq {
    std::shared_ptr<EventFile> channel;
    uint64_t user_handle = 0;
    unsigned events_posted = 0;
    std::unique_ptr<CompletionQueue> queue;
};

// mlx4 takes WQ numbers from aligned ranges.
struct NumberRange {
    uint32_t base;
    uint32_t size;
    uint32_t used = 0;
    bool closed = false;
};

struct Wq {
    std::shared_ptr<ProtectionDomain> pd;
    std::shared_ptr<Cq> cq;
    std::unique_ptr<ReceiveQueue> queue;
    ibv_wq_state state = IBV_WQS_RESET;  // As the program set it. The card's may differ.
    // The remaining fields are used only by mlx4.
    std::shared_ptr<NumberRange> range;
    unsigned rss_users = 0;
    unsigned port = 0;
};

struct Table {
    std::vector<std::shared_ptr<Wq>> wqs;
};

struct Qp {
    ~Qp() {
        if (doorbell != nullptr) {
            doorbell->detach(*sends);
        }
    }

    std::shared_ptr<ProtectionDomain> pd;
    std::shared_ptr<Cq> send_cq;
    std::shared_ptr<Cq> receive_cq;
    std::shared_ptr<Table> table;  // Only an RSS QP has one.
    uint32_t number = 0;
    ibv_qp_state state = IBV_QPS_RESET;
    unsigned port = 0;
    ibv_qp_cap capacity{};
    std::unique_ptr<SendQueue> sends;
    Doorbell* doorbell = nullptr;
    std::unique_ptr<ReceiveQueue> receives;
    Receiver receiver;
};

// The mask and priority of the rules that mlx5dv_create_flow makes with it.
struct Matcher {
    Fields mask;
    uint8_t criteria;  // One bit for each part of the mask that counts.
    unsigned priority;
};

struct VerbsCounters {
    struct Point {
        uint32_t description;  // IBV_COUNTER_PACKETS or IBV_COUNTER_BYTES
        uint32_t index;
    };

    FlowCounter counter;
    std::vector<Point> points;
};

// Removes its rules from the port when it is destroyed.
class Flow {
public:
    // `used` are its QP, and its matcher or its counters.
    Flow(std::vector<std::shared_ptr<void>> used, RuleTables& tables)
        : used_(std::move(used)), tables_(tables) {}
    Flow(const Flow&) = delete;

    ~Flow() { withdraw(); }

    void withdraw() {
        for (const Rule& rule : std::exchange(rules_, {})) {
            tables_.remove(rule);
        }
    }

    void add(const Rule& rule) {
        const int error = tables_.add(rule);
        require(error == 0, error);
        rules_.push_back(rule);
    }

private:
    std::vector<std::shared_ptr<void>> used_;
    RuleTables& tables_;
    std::vector<Rule> rules_;
};

// A context's objects of one kind. Any that remain when the context closes are reported as
// `objects_left`.
template <typename T, Object kind>
class Handles {
public:
    uint32_t add(std::shared_ptr<T> object) {
        objects_[next_] = std::move(object);
        run().objects[kind].add();
        return next_++;
    }

    const std::shared_ptr<T>& at(uint32_t handle) const {
        const auto found = objects_.find(handle);
        require(found != objects_.end());
        return found->second;
    }

    std::shared_ptr<T> remove(uint32_t handle) {
        require(at(handle).use_count() == 1, EBUSY);
        run().objects[kind].add(-1);
        return std::move(objects_.extract(handle).mapped());
    }

    void clear() {
        run().objects[kind].add(-std::ssize(objects_));
        objects_.clear();
    }

    template <typename Visit>
    void for_each(Visit visit) const {
        for (const auto& [handle, object] : objects_) {
            visit(*object);
        }
    }

private:
    std::map<uint32_t, std::shared_ptr<T>> objects_;
    uint32_t next_ = 1;
};

}  // namespace mlxq::sim
