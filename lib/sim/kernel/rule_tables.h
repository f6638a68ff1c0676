#pragma once

#include <list>
#include <map>
#include <optional>

#include "pipeline/steering.h"

namespace mlxq::sim {

struct Rule {
    // Tables are searched from level 0. From this level on they see only what the kernel's own
    // interface did not take.
    static constexpr unsigned leftovers = 1U << 16;

    unsigned level = 0;
    Fields mask{};
    Fields value{};
    std::optional<uint32_t> tag;
    Receiver* receiver = nullptr;  // A rule with no receiver drops the frame.
    FlowCounter* counter = nullptr;
};

// A port's flow rules, ordered as in the kernel's mlx5 fs_core.c. Within a level, rules are grouped
// by mask, and the oldest group wins. Rules with the same mask and value share one entry, and each
// of its receivers gets a copy of the frame.
class RuleTables : public Steering {
public:
    explicit RuleTables(unsigned port) : port_(port) {}

    // Returns 0, or the kernel's errno.
    int add(const Rule& rule);
    void remove(const Rule& rule);

    void steer(const Fields& frame, Verdict& verdict) const override;
    bool has_program_rules() const override { return !tables_.empty(); }

private:
    struct Target {
        Receiver* receiver;
        unsigned rules;
    };
    struct Entry {
        uint32_t tag = 0;
        std::vector<Target> targets;
        std::vector<FlowCounter*> counters;

        bool drops() const { return targets.front().receiver == nullptr; }
    };
    using Group = MatchGroup<Entry>;
    struct Table {
        std::list<Group> groups;
        size_t size = 0;
    };

    // Null if the frame is left to the kernel.
    const Entry* find(const Fields& frame) const;

    unsigned port_;
    std::map<unsigned, Table> tables_;
};

}  // namespace mlxq::sim
