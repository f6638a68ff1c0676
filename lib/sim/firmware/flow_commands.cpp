// The commands for flow tables, their groups and entries, and flow counters.
#include "firmware/hca.h"

namespace mlxq::sim::firmware {
namespace {

using enum Status;

constexpr BitField table_type{0x80, 8};
constexpr BitField table_number{0xa8, 24};

namespace table_context {
constexpr unsigned start = 0xc0;
constexpr BitField is_softwares{start + 0x2, 1};
constexpr BitField miss_action{start + 0x4, 4};
constexpr BitField level{start + 0x8, 8};
constexpr BitField log_size{start + 0x18, 8};
constexpr BitField miss_table{start + 0x28, 24};
}  // namespace table_context

namespace group {
constexpr BitField number{0xc0, 32};
constexpr BitField first{0xe0, 32};
constexpr BitField last{0x120, 32};
constexpr BitField parts{0x1f8, 8};  // One bit for each part of the mask that counts.
constexpr unsigned mask = 0x200;
}  // namespace group

namespace entry {
constexpr BitField ignores_levels{0xc0, 1};
constexpr BitField index{0x100, 32};
constexpr unsigned start = 0x200;
constexpr BitField group{start + 0x20, 32};
constexpr BitField tag{start + 0x48, 24};
constexpr BitField actions{start + 0x70, 16};
constexpr BitField destination_count{start + 0x88, 24};
constexpr BitField counter_count{start + 0xa8, 24};
constexpr unsigned value = start + 0x200;
// The destinations and then the counters take eight bytes each.
constexpr unsigned list = start + 0x1800;
enum Action : uint8_t { allow = 1, drop = 2, forward = 4, count = 8 };
enum Destination : uint8_t { to_table = 1, to_tir = 2 };
}  // namespace entry

const std::shared_ptr<FlowTable>& named_table(const Hca& hca, const Command& command) {
    require_modelled(!command.has(table_type), "flow tables but the NIC's for receiving");
    return hca.flows.tables.at(command.get(table_number));
}

std::shared_ptr<FlowTable> next_table(const Hca& hca, const FlowTable& from, uint32_t number) {
    const auto& next = hca.flows.tables.at(number);
    refuse_unless(next->level > from.level, bad_parameter,
                  "a table of level {} cannot lead to one of level {}", from.level, next->level);
    return next;
}

void set_miss_table(const Hca& hca, const Command& command, FlowTable& table) {
    table.on_miss = command.has(table_context::miss_action)
                        ? next_table(hca, table, command.get(table_context::miss_table))
                        : nullptr;
}

void create_table(Hca& hca, Command& command) {
    require_modelled(!command.has(table_type), "flow tables but the NIC's for receiving");
    require_modelled(!command.has(table_context::is_softwares), "software steering");
    refuse_unless(command.get(table_context::log_size) <= log_max::flow_table_size, bad_parameter,
                  "the table is too large");
    FlowTable table;
    table.level = command.get(table_context::level);
    table.size = uint64_t{1} << command.get(table_context::log_size);
    set_miss_table(hca, command, table);
    command.set(object_number, hca.add(hca.flows.tables, command, std::move(table)));
}

void modify_table(Hca& hca, Command& command) {
    set_miss_table(hca, command, *named_table(hca, command));
}

void destroy_table(Hca& hca, Command& command) {
    named_table(hca, command);
    hca.flows.tables.remove(command.get(table_number));
}

void set_root(Hca& hca, Command& command) {
    const bool disconnects = command.op_mod() == 1;
    hca.flows.root = disconnects ? nullptr : named_table(hca, command);
}

void create_group(Hca& hca, Command& command) {
    FlowGroup made;
    made.table = named_table(hca, command);
    made.first = command.get(group::first);
    made.last = command.get(group::last);
    FlowTable& table = *made.table;
    const auto next = table.groups.lower_bound(made.first);
    refuse_unless(made.first <= made.last && made.last < table.size &&
                      (next == table.groups.end() || next->second->first > made.last),
                  bad_parameter, "indices {} to {} are not free", made.first, made.last);
    constexpr size_t part_size = match::part_bits / 8;
    const unsigned parts = command.get(group::parts);
    require_modelled(parts >> Fields::size / part_size == 0, "such match fields");
    for (size_t at = 0; at < Fields::size; at += part_size) {
        if ((parts >> at / part_size & 1) != 0) {
            std::ranges::copy(command.bytes(group::mask + at * 8, part_size), &made.mask.bytes[at]);
        }
    }
    const uint32_t number = hca.add(hca.flows.groups, command, std::move(made));
    FlowGroup& added = *hca.flows.groups.at(number);
    table.groups[added.last] = &added;
    command.set(object_number, number);
}

FlowGroup& named_group(const Hca& hca, const Command& command, BitField number) {
    FlowGroup& found = *hca.flows.groups.at(command.get(number));
    refuse_unless(found.table == named_table(hca, command), bad_parameter,
                  "the group is another table's");
    return found;
}

void destroy_group(Hca& hca, Command& command) {
    const FlowGroup& doomed = named_group(hca, command, group::number);
    refuse_unless(doomed.entries.empty(), bad_resource_state, "the group still has entries");
    doomed.table->groups.erase(doomed.last);
    hca.flows.groups.remove(command.get(group::number));
}

FlowEntry read_entry(const Hca& hca, const Command& command, const FlowTable& table) {
    const unsigned actions = command.get(entry::actions);
    const unsigned destinations = command.get(entry::destination_count);
    require_modelled(actions < 2 * entry::count, "actions that change packets");
    FlowEntry made;
    made.tag = command.get(entry::tag);
    made.drops = (actions & entry::drop) != 0;
    refuse_unless(((actions & entry::forward) != 0) == (destinations != 0) &&
                      !(made.drops && destinations != 0),
                  bad_parameter, "its actions, {:#x}, do not fit its {} destinations", actions,
                  destinations);
    unsigned at = entry::list;
    for (unsigned left = destinations; left > 0; --left, at += 64) {
        const uint32_t number = command.get({at + 8, 24});
        if (command.get({at, 8}) == entry::to_table) {
            made.tables.push_back(command.has(entry::ignores_levels)
                                      ? hca.flows.tables.at(number)
                                      : next_table(hca, table, number));
            continue;
        }
        require_modelled(command.get({at, 8}) == entry::to_tir, "destinations but tables and TIRs");
        if (!made.tirs.emplace_back(hca.tirs.at(number))->receiver.is_kernels) {
            made.program_rule = hca.flows.program_rule;
        }
    }
    for (unsigned left = command.get(entry::counter_count); left > 0; --left, at += 64) {
        made.counters.push_back(hca.flows.counters.at(command.get({at, 32})));
    }
    return made;
}

// To change an entry, the kernel gives all of it again.
void set_entry(Hca& hca, Command& command) {
    FlowGroup& within = named_group(hca, command, entry::group);
    const uint32_t index = command.get(entry::index);
    const auto value = load<Fields>(command.bytes(entry::value, Fields::size).data());
    refuse_unless(index >= within.first && index <= within.last && (value & within.mask) == value,
                  bad_parameter, "the entry's index or value lies outside its group's");
    const auto known = within.values.find(index);
    const bool changes = command.op_mod() == 1;
    refuse_unless(changes ? known != within.values.end() && known->second == value
                          : known == within.values.end() && !within.entries.contains(value),
                  bad_resource_state, "entry {} {}", index,
                  changes ? "has no such value" : "or its value exists");
    within.entries.insert_or_assign(value, read_entry(hca, command, *within.table));
    within.values[index] = value;
    run().objects[Object::flow].add(changes ? 0 : 1);
    hca.flows.note_change();
}

void delete_entry(Hca& hca, Command& command) {
    const auto& groups = named_table(hca, command)->groups;
    const uint32_t index = command.get(entry::index);
    const auto within = groups.lower_bound(index);
    refuse_unless(within != groups.end() && within->second->values.contains(index), bad_resource,
                  "there is no entry {}", index);
    within->second->entries.erase(within->second->values.extract(index).mapped());
    run().objects[Object::flow].add(-1);
    hca.flows.note_change();
}

constexpr BitField counter_number{0x40, 32};

void allocate_counter(Hca& hca, Command& command) {
    require_modelled(!command.has({0x73, 13}), "flow counters in bulk");
    command.set(counter_number, hca.add(hca.flows.counters, command));
}

void free_counter(Hca& hca, Command& command) {
    hca.flows.counters.remove(command.get(counter_number));
}

void query_counter(Hca& hca, Command& command) {
    require_modelled(command.get({0xd0, 16}) <= 1, "flow counters in bulk");
    FlowCounter& counter = *hca.flows.counters.at(command.get({0xe0, 32}));
    command.set({0x80, 64}, counter.packets);
    command.set({0xc0, 64}, counter.bytes);
    if (command.has({0xc0, 1})) {
        counter = {};
    }
}

constexpr auto handlers = std::to_array<Handler>({
    {0x92f, "SET_FLOW_TABLE_ROOT", set_root},
    {0x930, "CREATE_FLOW_TABLE", create_table},
    {0x931, "DESTROY_FLOW_TABLE", destroy_table},
    {0x933, "CREATE_FLOW_GROUP", create_group},
    {0x934, "DESTROY_FLOW_GROUP", destroy_group},
    {0x936, "SET_FLOW_TABLE_ENTRY", set_entry},
    {0x938, "DELETE_FLOW_TABLE_ENTRY", delete_entry},
    {0x939, "ALLOC_FLOW_COUNTER", allocate_counter},
    {0x93a, "DEALLOC_FLOW_COUNTER", free_counter},
    {0x93b, "QUERY_FLOW_COUNTER", query_counter},
    {0x93c, "MODIFY_FLOW_TABLE", modify_table},
});

}  // namespace

std::span<const Handler> flow_commands() {
    return handlers;
}

}  // namespace mlxq::sim::firmware
