#include "pipeline/steering.h"

#include <algorithm>
#include <bit>
#include <cerrno>

namespace mlxq::sim {
namespace {

constexpr size_t max_table_size = 1U << 16;

using Words = std::array<uint64_t, sizeof(Fields) / 8>;

void extract_layer(Bytes frame, const Layer& layer, LayerFields& fields) {
    fields.destination = load<Mac>(&frame[layer.l2]);
    fields.source = load<Mac>(&frame[layer.l2 + 6]);
    fields.ether_type = htobe16(layer.ether_type);
    fields.tci = htobe16(layer.tci);
    fields.has_customer_tag = layer.first_tag == Tag::customer ? 1 : 0;
    if (layer.ip_version == 0) {
        return;
    }
    fields.ip_version = layer.ip_version;
    fields.protocol = layer.protocol;
    const uint32_t first_word = load_be32(&frame[layer.l3]);
    fields.traffic_class = first_word >> (layer.ip_version == 4 ? 16 : 20);
    fields.flow_label = layer.ip_version == 4 ? 0 : htobe32(first_word & 0xfffff);
    const uint8_t* addresses = &frame[layer.addresses()];
    std::copy_n(addresses, layer.address_size(), fields.source_ip.begin());
    std::copy_n(addresses + layer.address_size(), layer.address_size(),
                fields.destination_ip.begin());
    if (layer.transport != Transport::none) {
        fields.source_port = load<uint16_t>(&frame[layer.l4]);
        fields.destination_port = load<uint16_t>(&frame[layer.l4 + 2]);
    }
}

}  // namespace

Fields Fields::operator&(const Fields& mask) const {
    auto words = std::bit_cast<Words>(*this);
    std::ranges::transform(words, std::bit_cast<Words>(mask), words.begin(), std::bit_and());
    return std::bit_cast<Fields>(words);
}

Fields extract_fields(Bytes frame, const Headers& headers) {
    Fields fields{};
    extract_layer(frame, headers.outer, fields.outer);
    if (headers.is_vxlan) {
        extract_layer(frame, headers.inner, fields.inner);
        fields.vni = headers.vni;
    }
    return fields;
}

size_t Steering::Hasher::operator()(const Fields& fields) const {
    uint64_t hash = 0;
    for (const uint64_t word : std::bit_cast<Words>(fields)) {
        hash = std::rotl((hash ^ word) * 0x9e3779b97f4a7c15, 29);
    }
    return hash;
}

int Steering::add(const Rule& rule) {
    Table& table = tables_[rule.level];
    if (table.size == max_table_size) {
        return ENOSPC;
    }
    auto group = std::ranges::find(table.groups, rule.mask, &Group::mask);
    if (group == table.groups.end()) {
        group = table.groups.insert(group, {rule.mask, {}});
    }
    auto [place, is_new] = group->entries.try_emplace(rule.value);
    Entry& entry = place->second;
    if (is_new) {
        entry.tag = rule.tag.value_or(0);
        ++table.size;
    } else if (entry.drops() != (rule.receiver == nullptr) ||
               rule.tag.value_or(entry.tag) != entry.tag) {
        return EEXIST;
    }
    const auto target = std::ranges::find(entry.targets, rule.receiver, &Target::receiver);
    if (target == entry.targets.end()) {
        entry.targets.push_back({rule.receiver, 1});
    } else {
        ++target->rules;
    }
    last_change_ = std::chrono::steady_clock::now();
    return 0;
}

void Steering::remove(const Rule& rule) {
    last_change_ = std::chrono::steady_clock::now();
    Table& table = tables_.at(rule.level);
    const auto group = std::ranges::find(table.groups, rule.mask, &Group::mask);
    std::vector<Target>& targets = group->entries.at(rule.value).targets;
    const auto target = std::ranges::find(targets, rule.receiver, &Target::receiver);
    if (--target->rules == 0) {
        targets.erase(target);
    }
    if (!targets.empty()) {
        return;
    }
    group->entries.erase(rule.value);
    if (group->entries.empty()) {
        table.groups.erase(group);
    }
    if (--table.size == 0) {
        tables_.erase(rule.level);
    }
}

const Steering::Entry* Steering::match(const Fields& fields, bool kernel_wants_it) const {
    for (const auto& [level, table] : tables_) {
        if (level >= Rule::leftovers && kernel_wants_it) {
            break;
        }
        for (const Group& group : table.groups) {
            const auto found = group.entries.find(fields & group.mask);
            if (found != group.entries.end()) {
                return &found->second;
            }
        }
    }
    return nullptr;
}

}  // namespace mlxq::sim
