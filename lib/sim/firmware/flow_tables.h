#pragma once

#include "firmware/object_table.h"
#include "firmware/objects.h"

namespace mlxq::sim::firmware {

constexpr unsigned max_flow_level = 255;

struct FlowTable;

struct FlowEntry {
    uint32_t tag = 0;
    bool drops = false;
    std::vector<std::shared_ptr<FlowTable>> tables;
    std::vector<std::shared_ptr<Tir>> tirs;
    std::vector<std::shared_ptr<FlowCounter>> counters;
    std::shared_ptr<void> program_rule;  // Set if it delivers to a program's queues.
};

// A range of a table's indices, whose entries share a mask.
struct FlowGroup : MatchGroup<FlowEntry> {
    std::shared_ptr<FlowTable> table;
    uint32_t first = 0;
    uint32_t last = 0;
    std::map<uint32_t, Fields> values;  // By index.
};

struct FlowTable {
    unsigned level = 0;
    uint64_t size = 0;
    std::map<uint32_t, FlowGroup*> groups;  // By their last index.
    std::shared_ptr<FlowTable> on_miss;
};

// The NIC's receive tables. A frame starts at the root table. There the entry with the lowest index
// that matches sends it on, to TIRs or to tables of a higher level.
class FlowTables : public Steering {
public:
    void steer(const Fields& frame, Verdict& verdict) const override;
    bool has_program_rules() const override { return program_rule.use_count() > 1; }
    using Steering::note_change;

    void clear(bool forgiven);

    ObjectTable<FlowTable> tables{"flow table", Object::flow_table, 0x40, 1U << 24};
    ObjectTable<FlowGroup> groups{"flow group", Object::flow_group, 0x80, 1U << 24};
    ObjectTable<FlowCounter> counters{"flow counter", Object::counter, 0x800, 1U << 16};
    std::weak_ptr<FlowTable> root;  // The kernel destroys its last table without saying so first.
    const std::shared_ptr<void> program_rule = std::make_shared<char>();
};

}  // namespace mlxq::sim::firmware
