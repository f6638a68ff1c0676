// What a flow rule can match, in the firmware's layout (fte_match_param in the kernel's
// mlx5_ifc.h). A frame, a rule's mask and a rule's value all take this form. It has 64-byte parts:
//
//   | outer headers | misc | inner headers | misc 2 | misc 3 |
#pragma once

#include <unordered_map>

#include "bit_field.h"
#include "pipeline/headers.h"

namespace mlxq::sim {

namespace match {

constexpr unsigned part_bits = 0x200;
constexpr unsigned outer = 0;
constexpr unsigned misc = part_bits;
constexpr unsigned inner = 2 * part_bits;
constexpr unsigned misc2 = 3 * part_bits;
constexpr unsigned misc3 = 4 * part_bits;

// These lie within `outer` or `inner`. An IPv4 address takes the last 4 of its 16 bytes.
constexpr BitField source_mac{0x0, 48};
constexpr BitField ether_type{0x30, 16};
constexpr BitField destination_mac{0x40, 48};
constexpr BitField multicast{0x47, 1};
constexpr BitField tci{0x70, 16};
constexpr BitField protocol{0x80, 8};
constexpr BitField traffic_class{0x88, 8};
constexpr BitField has_customer_tag{0x90, 1};
constexpr BitField has_service_tag{0x91, 1};
constexpr BitField is_fragment{0x92, 1};
constexpr BitField ip_version{0x93, 4};
constexpr BitField tcp_flags{0x97, 9};
constexpr BitField tcp_source{0xa0, 16};
constexpr BitField tcp_destination{0xb0, 16};
constexpr BitField hop_limit{0xd8, 8};
constexpr BitField udp_source{0xe0, 16};
constexpr BitField udp_destination{0xf0, 16};
constexpr BitField source_ipv6{0x100, 128};
constexpr BitField source_ipv4{0x160, 32};
constexpr BitField destination_ipv6{0x180, 128};
constexpr BitField destination_ipv4{0x1e0, 32};

constexpr BitField gre_flags{misc, 4};
constexpr BitField gre_protocol{misc + 0x70, 16};
constexpr BitField gre_key{misc + 0x80, 32};
constexpr BitField vni{misc + 0xa0, 24};
constexpr BitField mpls{misc2, 32};
constexpr BitField inner_mpls{misc2 + 0x20, 32};
constexpr BitField mpls_in_gre{misc2 + 0x40, 32};
constexpr BitField mpls_in_udp{misc2 + 0x60, 32};
constexpr BitField gpe_vni{misc3 + 0x88, 24};
constexpr BitField gpe_protocol{misc3 + 0xa0, 8};
constexpr BitField gpe_flags{misc3 + 0xa8, 8};
constexpr BitField icmp_data{misc3 + 0xc0, 32};
constexpr BitField icmp6_data{misc3 + 0xe0, 32};
constexpr BitField icmp_type_and_code{misc3 + 0x100, 16};
constexpr BitField icmp6_type_and_code{misc3 + 0x110, 16};

constexpr BitField second_tci(unsigned layer) {
    return {misc + (layer == outer ? 0x40 : 0x50), 16};
}

constexpr BitField has_second_tag(unsigned layer, Tag kind) {
    return {misc + (kind == Tag::customer ? 0x60 : 0x62) + (layer == outer ? 0 : 1), 1};
}

// The inner one is only in DPDK's mlx5_prm.h.
constexpr BitField spi(unsigned layer) {
    return {misc + (layer == outer ? 0x180 : 0x160), 32};
}

constexpr BitField flow_label(unsigned layer) {
    return {misc + (layer == outer ? 0xec : 0x10c), 20};
}

}  // namespace match

// A field that a frame does not have is zero.
struct Fields {
    static constexpr size_t size = 5 * match::part_bits / 8;

    uint32_t get(BitField field) const { return field.get(bytes.data()); }
    void set(BitField field, uint32_t value) { field.set(bytes.data(), value); }

    // These two are for fields of whole bytes, such as addresses.
    Mac mac(BitField field) const { return load<Mac>(&bytes[field.offset / 8]); }
    void copy(BitField field, const void* address) {
        std::memcpy(&bytes[field.offset / 8], address, field.width / 8);
    }

    bool operator==(const Fields&) const = default;
    Fields operator&(const Fields& mask) const;

    struct Hasher {
        size_t operator()(const Fields& fields) const;
    };

    alignas(uint64_t) std::array<uint8_t, size> bytes{};
};

Fields extract_fields(Bytes frame, const Headers& headers);

// The entries of a flow table that share one mask, by their values.
template <typename Entry>
struct MatchGroup {
    Fields mask;
    std::unordered_map<Fields, Entry, Fields::Hasher> entries;

    const Entry* find(const Fields& frame) const {
        const auto found = entries.empty() ? entries.end() : entries.find(frame & mask);
        return found != entries.end() ? &found->second : nullptr;
    }
};

}  // namespace mlxq::sim
