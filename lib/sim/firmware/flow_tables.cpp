#include "firmware/flow_tables.h"

namespace mlxq::sim::firmware {
namespace {

// Levels normally rise, but an entry may ignore them. So a frame that goes round in a circle is
// dropped after this many tables.
constexpr unsigned max_tables = max_flow_level + 1;

const FlowEntry* look_up(const FlowTable& table, const Fields& frame) {
    for (const auto& [last, group] : table.groups) {
        if (const FlowEntry* entry = group->find(frame)) {
            return entry;
        }
    }
    return nullptr;
}

void follow(const FlowTable* table, const Fields& frame, Verdict& verdict, unsigned& visited) {
    if (table == nullptr || ++visited > max_tables) {
        return;
    }
    const FlowEntry* entry = look_up(*table, frame);
    if (entry == nullptr) {
        return follow(table->on_miss.get(), frame, verdict, visited);
    }
    verdict.dropped |= entry->drops;
    verdict.tag = entry->tag != 0 ? entry->tag : verdict.tag;
    for (const auto& counter : entry->counters) {
        verdict.counters.push_back(counter.get());
    }
    for (const auto& tir : entry->tirs) {
        verdict.receivers.push_back(&tir->receiver);
    }
    for (const auto& next : entry->tables) {
        follow(next.get(), frame, verdict, visited);
    }
}

}  // namespace

void FlowTables::steer(const Fields& frame, Verdict& verdict) const {
    unsigned visited = 0;
    follow(root.lock().get(), frame, verdict, visited);
}

void FlowTables::clear(bool forgiven) {
    groups.for_each([&](const FlowGroup& group) {
        run().objects[Object::flow].add(forgiven ? -std::ssize(group.entries) : 0);
    });
    groups.clear(forgiven);
    tables.clear(forgiven);
    counters.clear(forgiven);
}

}  // namespace mlxq::sim::firmware
