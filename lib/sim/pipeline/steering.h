#pragma once

#include <chrono>
#include <list>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "pipeline/headers.h"

namespace mlxq::sim {

struct Receiver;

// What a rule can match in one Ethernet frame, in network byte order. Absent fields are zero.
struct LayerFields {
    Mac destination;
    Mac source;
    uint16_t ether_type;
    uint16_t tci;
    uint16_t source_port;
    uint16_t destination_port;
    uint32_t flow_label;
    std::array<uint8_t, 16> source_ip;
    std::array<uint8_t, 16> destination_ip;
    uint8_t has_customer_tag;
    uint8_t ip_version;
    uint8_t protocol;
    uint8_t traffic_class;
};

struct Fields {
    LayerFields outer;
    LayerFields inner;
    uint64_t vni;

    bool operator==(const Fields& other) const {
        return std::memcmp(this, &other, sizeof other) == 0;
    }
    Fields operator&(const Fields& mask) const;
};
static_assert(std::has_unique_object_representations_v<Fields>);

Fields extract_fields(Bytes frame, const Headers& headers);

struct Rule {
    // Tables are searched from level 0. From this level on they see only what the kernel's own
    // interface did not take.
    static constexpr unsigned leftovers = 1U << 16;

    unsigned level = 0;
    Fields mask{};
    Fields value{};
    std::optional<uint32_t> tag;
    Receiver* receiver = nullptr;  // A rule with no receiver drops the frame.
};

// A port's flow rules, ordered as in the kernel's mlx5 fs_core.c. Within a level, rules are grouped
// by mask, and the oldest group wins. Rules with the same mask and value share one entry, and each
// of its receivers gets a copy of the frame.
class Steering {
public:
    struct Target {
        Receiver* receiver;
        unsigned rules;
    };
    struct Entry {
        uint32_t tag = 0;
        std::vector<Target> targets;

        bool drops() const { return targets.front().receiver == nullptr; }
    };

    // Returns 0, or the kernel's errno.
    int add(const Rule& rule);
    void remove(const Rule& rule);

    // Null if the frame is left to the kernel.
    const Entry* match(const Fields& fields, bool kernel_wants_it) const;

    bool empty() const { return tables_.empty(); }
    std::chrono::steady_clock::time_point last_change() const { return last_change_; }

private:
    struct Hasher {
        size_t operator()(const Fields& fields) const;
    };
    struct Group {
        Fields mask;
        std::unordered_map<Fields, Entry, Hasher> entries;
    };
    struct Table {
        std::list<Group> groups;
        size_t size = 0;
    };

    std::map<unsigned, Table> tables_;
    std::chrono::steady_clock::time_point last_change_;
};

}  // namespace mlxq::sim
