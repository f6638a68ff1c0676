#include "harness/frames.h"

#include <rte_ether.h>
#include <rte_geneve.h>
#include <rte_ip.h>
#include <rte_mbuf.h>
#include <rte_tcp.h>
#include <rte_thash.h>
#include <rte_vxlan.h>

#include <algorithm>
#include <cstring>

namespace mlxq::harness {
namespace {

// IEEE 802's types for local experiments, and the address ranges that are kept for benchmarks.
constexpr uint16_t raw_type = 0x88b5;
constexpr uint16_t probe_type = 0x88b6;
constexpr uint32_t ipv4_net = RTE_IPV4(198, 18, 0, 0);
constexpr uint32_t ipv6_net = 0x2001'0002;
constexpr uint8_t experimental_protocol = 253;
constexpr uint32_t host_stride = 37;  // Between the source addresses of consecutive flows.

constexpr unsigned type_at = 12;
constexpr unsigned ipv4_source_at = 12;
constexpr unsigned ipv6_source_at = 8;
constexpr unsigned ipv4_checksum_at = 10;
constexpr unsigned tcp_flags_at = 13;

template <typename Number>
void put(Bytes& bytes, size_t at, Number value) {
    bytes.resize(std::max(bytes.size(), at + sizeof value));
    for (size_t index = sizeof value; index-- != 0; value = uint64_t{value} >> 8) {
        bytes[at + index] = static_cast<uint8_t>(value);
    }
}

template <typename... Numbers>
void append(Bytes& bytes, Numbers... values) {
    (put(bytes, bytes.size(), values), ...);
}

template <typename Number>
Number get(std::span<const uint8_t> bytes, size_t at) {
    uint64_t value = 0;
    for (size_t index = at; index < at + sizeof(Number); ++index) {
        value = value << 8 | (index < bytes.size() ? bytes[index] : 0);
    }
    return value;
}

void append_ethernet(Bytes& bytes, const Mac& to, const Mac& from) {
    bytes.insert(bytes.end(), to.begin(), to.end());
    bytes.insert(bytes.end(), from.begin(), from.end());
}

// These return where the IP header starts. Lengths and checksums come later.
unsigned append_ipv4(Bytes& bytes, uint8_t protocol, uint32_t source_host) {
    append(bytes, uint16_t{RTE_ETHER_TYPE_IPV4}, uint32_t{0x4500'0000}, uint32_t{0x0100'0000},
           uint8_t{64}, protocol, uint16_t{0}, ipv4_net + 1 + source_host, ipv4_net + 0x1'0001);
    return bytes.size() - sizeof(rte_ipv4_hdr);
}

unsigned append_ipv6(Bytes& bytes, uint8_t protocol, uint32_t source_host) {
    constexpr uint64_t prefix = uint64_t{ipv6_net} << 32;
    append(bytes, uint16_t{RTE_ETHER_TYPE_IPV6}, uint32_t{0x6000'0000}, uint16_t{0}, protocol,
           uint8_t{64}, prefix, uint64_t{1} + source_host, prefix + 1, uint64_t{1});
    return bytes.size() - sizeof(rte_ipv6_hdr);
}

// What follows appends an EtherType, which also serves as the end of a GRE header.
void append_tunnel(Frame& frame, const Mac& from) {
    const Recipe& recipe = frame.recipe;
    Bytes& bytes = frame.bytes;
    const uint8_t protocol = recipe.in_udp_tunnel()         ? IPPROTO_UDP
                             : recipe.tunnel == Tunnel::gre ? IPPROTO_GRE
                             : recipe.is_ipv6()             ? IPPROTO_IPV6
                                                            : IPPROTO_IPIP;
    frame.outer_ip = append_ipv4(bytes, protocol, (recipe.flow + 500) * host_stride);
    if (recipe.tunnel == Tunnel::gre) {
        append(bytes, uint16_t{0});
    } else if (recipe.in_udp_tunnel()) {
        const bool is_vxlan = recipe.tunnel == Tunnel::vxlan;
        append(bytes, static_cast<uint16_t>(50000 + recipe.flow),
               static_cast<uint16_t>(is_vxlan ? RTE_VXLAN_DEFAULT_PORT : RTE_GENEVE_DEFAULT_PORT),
               uint32_t{0}, static_cast<uint32_t>(is_vxlan ? 0x0800'0000 : RTE_ETHER_TYPE_TEB),
               uint32_t{42 << 8});
        append_ethernet(bytes, recipe.to.value(), from);
    }
}

void append_packet(Frame& frame) {
    const Recipe& recipe = frame.recipe;
    Bytes& bytes = frame.bytes;
    const uint8_t protocol = recipe.is_udp()   ? uint8_t{IPPROTO_UDP}
                             : recipe.is_tcp() ? uint8_t{IPPROTO_TCP}
                                               : experimental_protocol;
    const auto [host, source, destination] = recipe.tuple.value_or(
        Tuple{recipe.flow * host_stride, static_cast<uint16_t>(10000 + recipe.flow),
              static_cast<uint16_t>(first_udp_port + recipe.flow)});
    if (recipe.is_ipv4() || recipe.is_ipv6()) {
        frame.ip = (recipe.is_ipv4() ? append_ipv4 : append_ipv6)(bytes, protocol, host);
        if (recipe.tunnel == Tunnel::ip) {
            frame.ip -= sizeof(uint16_t);  // No EtherType comes between the two IP headers.
            bytes.erase(bytes.begin() + frame.ip, bytes.begin() + frame.ip + sizeof(uint16_t));
        }
    } else {
        append(bytes, recipe.kind == Kind::probe ? probe_type : raw_type);
    }
    frame.transport = bytes.size();
    if (recipe.is_udp()) {
        append(bytes, source, destination, uint32_t{0});
    } else if (recipe.is_tcp()) {
        constexpr uint32_t sequence = 0xffff'f000;  // Segmentation takes it past its wrap.
        append(bytes, source, destination, sequence, uint32_t{1}, uint8_t{0x50},
               uint8_t{RTE_TCP_ACK_FLAG | RTE_TCP_PSH_FLAG}, uint16_t{0x2000}, uint32_t{0});
    }
    frame.payload = bytes.size();
}

void seal_ipv4(Bytes& bytes, unsigned at, bool spoil) {
    put<uint16_t>(bytes, at + 2, bytes.size() - at);
    put<uint16_t>(bytes, at + ipv4_checksum_at, 0);
    const uint16_t sum = rte_ipv4_cksum(reinterpret_cast<rte_ipv4_hdr*>(&bytes[at]));
    put<uint16_t>(bytes, at + ipv4_checksum_at, rte_be_to_cpu_16(sum) ^ (spoil ? 0x10 : 0));
}

unsigned transport_checksum_at(const Frame& frame) {
    return frame.transport + (frame.recipe.is_udp() ? 6 : 16);
}

template <typename Number>
void add_to(Bytes& bytes, size_t at, unsigned amount) {
    put<Number>(bytes, at, get<Number>(bytes, at) + amount);
}

}  // namespace

void seal(Frame& frame) {
    const Recipe& recipe = frame.recipe;
    Bytes& bytes = frame.bytes;
    if (recipe.is_ipv4()) {
        seal_ipv4(bytes, frame.ip, recipe.spoil == Spoil::ip_checksum);
    } else if (recipe.is_ipv6()) {
        put<uint16_t>(bytes, frame.ip + 4, bytes.size() - frame.transport);
    }
    if (recipe.is_udp()) {
        put<uint16_t>(bytes, frame.transport + 4, bytes.size() - frame.transport);
    }
    if (recipe.is_udp() || recipe.is_tcp()) {
        put<uint16_t>(bytes, transport_checksum_at(frame), 0);
        const void* ip = &bytes[frame.ip];
        const void* transport = &bytes[frame.transport];
        const uint16_t sum = rte_be_to_cpu_16(
            recipe.is_ipv4()
                ? rte_ipv4_udptcp_cksum(static_cast<const rte_ipv4_hdr*>(ip), transport)
                : rte_ipv6_udptcp_cksum(static_cast<const rte_ipv6_hdr*>(ip), transport));
        const uint16_t wrong = sum == 0x1234 ? 0x4321 : 0x1234;
        put(bytes, transport_checksum_at(frame),
            recipe.spoil == Spoil::transport_checksum ? wrong : sum);
    }
    if (recipe.in_udp_tunnel()) {
        const unsigned udp = frame.outer_ip + sizeof(rte_ipv4_hdr);
        put<uint16_t>(bytes, udp + 4, bytes.size() - udp);
    }
    if (recipe.in_tunnel()) {
        seal_ipv4(bytes, frame.outer_ip, false);
    }
}

Frame make_frame(Recipe recipe, const Mac& from, uint32_t serial) {
    Frame frame{.recipe = recipe};
    Bytes& bytes = frame.bytes;
    bytes.reserve(std::max(recipe.size, shortest_frame));
    append_ethernet(bytes, recipe.to.value(), from);
    if (recipe.vlan) {
        append(bytes, uint16_t{RTE_ETHER_TYPE_VLAN}, *recipe.vlan);
    }
    if (recipe.in_tunnel()) {
        append_tunnel(frame, from);
    }
    append_packet(frame);
    append(bytes, serial);

    const size_t unpadded = shortest_frame + (recipe.vlan ? RTE_VLAN_HLEN : 0);
    const size_t start = bytes.size();
    bytes.resize(std::max(start, recipe.size != 0 ? recipe.size : unpadded));
    uint64_t noise = serial;
    for (size_t at = start; at < bytes.size(); at += sizeof noise) {
        noise = (noise ^ noise >> 32) * 6364136223846793005 + 1442695040888963407;
        std::memcpy(&bytes[at], &noise, std::min(sizeof noise, bytes.size() - at));
    }
    seal(frame);
    return frame;
}

std::string Frame::describe() const {
    constexpr std::array names{"UDP/IPv4", "TCP/IPv4", "UDP/IPv6", "TCP/IPv6",
                               "IPv4",     "non-IP",   "probe"};
    rte_ether_addr to{};
    std::copy_n(bytes.begin(), sizeof to, to.addr_bytes);
    char address[RTE_ETHER_ADDR_FMT_SIZE];
    rte_ether_format_addr(address, sizeof address, &to);
    return "the " + std::to_string(bytes.size()) + "-byte " +
           names.at(static_cast<size_t>(recipe.kind)) + " frame" +
           (recipe.tunnel == Tunnel::vxlan ? " in VXLAN"
            : recipe.in_tunnel()           ? " in a tunnel"
                                           : "") +
           (recipe.vlan ? " of VLAN " + std::to_string(*recipe.vlan & 0xfff) : "") + " to " +
           address;
}

uint32_t Frame::hash(const RssKey& key) const {
    const bool ipv6 = recipe.is_ipv6() && !recipe.in_tunnel();
    const bool ports =
        recipe.in_tunnel() ? recipe.in_udp_tunnel() : recipe.is_udp() || recipe.is_tcp();
    // The ports follow the addresses.
    const unsigned start =
        (recipe.in_tunnel() ? outer_ip : ip) + (ipv6 ? ipv6_source_at : ipv4_source_at);
    std::vector<uint32_t> tuple((ipv6 ? 8 : 2) + (ports ? 1 : 0));
    for (size_t index = 0; index < tuple.size(); ++index) {
        tuple[index] = get<uint32_t>(bytes, start + 4 * index);
    }
    alignas(uint32_t) const RssKey aligned = key;
    return rte_softrss(tuple.data(), tuple.size(), aligned.data());
}

Frame Frame::for_checksum_offload() const {
    constexpr uint16_t rubbish = 0xdead;
    Frame copy = *this;
    copy.tx_flags |= recipe.is_udp() ? RTE_MBUF_F_TX_UDP_CKSUM : RTE_MBUF_F_TX_TCP_CKSUM;
    put(copy.bytes, transport_checksum_at(copy), rubbish);
    if (recipe.is_ipv4()) {
        copy.tx_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM;
        put(copy.bytes, ip + ipv4_checksum_at, rubbish);
    } else {
        copy.tx_flags |= RTE_MBUF_F_TX_IPV6;
    }
    if (recipe.in_tunnel()) {
        copy.tx_flags |=
            RTE_MBUF_F_TX_TUNNEL_VXLAN | RTE_MBUF_F_TX_OUTER_IPV4 | RTE_MBUF_F_TX_OUTER_IP_CKSUM;
        put(copy.bytes, outer_ip + ipv4_checksum_at, rubbish);
    }
    return copy;
}

Frame Frame::without_tag() const {
    Frame copy = *this;
    if (recipe.vlan) {
        copy.bytes.erase(copy.bytes.begin() + type_at,
                         copy.bytes.begin() + type_at + RTE_VLAN_HLEN);
        for (unsigned* offset : {&copy.outer_ip, &copy.ip, &copy.transport, &copy.payload}) {
            *offset -= *offset != 0 ? RTE_VLAN_HLEN : 0;
        }
    }
    return copy;
}

std::vector<Frame> Frame::segmented(unsigned segment_size) const {
    std::vector<Frame> segments;
    for (size_t at = payload; at < bytes.size(); at += segment_size) {
        const size_t end = std::min(at + segment_size, bytes.size());
        Frame segment = *this;
        segment.bytes.resize(payload);
        segment.bytes.insert(segment.bytes.end(), bytes.begin() + at, bytes.begin() + end);
        add_to<uint32_t>(segment.bytes, transport + 4, at - payload);
        if (recipe.is_ipv4()) {
            add_to<uint16_t>(segment.bytes, ip + 4, segments.size());
        }
        if (recipe.in_tunnel()) {
            add_to<uint16_t>(segment.bytes, outer_ip + 4, segments.size());
        }
        if (end != bytes.size()) {
            segment.bytes[transport + tcp_flags_at] &= ~RTE_TCP_PSH_FLAG;
        }
        seal(segment);
        segments.push_back(std::move(segment));
    }
    return segments;
}

Origin origin_of(std::span<const uint8_t> frame) {
    const bool tagged = get<uint16_t>(frame, type_at) == RTE_ETHER_TYPE_VLAN;
    const unsigned ip = RTE_ETHER_HDR_LEN + (tagged ? RTE_VLAN_HLEN : 0);
    const auto type = get<uint16_t>(frame, ip - sizeof(uint16_t));
    const bool ours =
        type == raw_type ||
        (type == RTE_ETHER_TYPE_IPV4 &&
         get<uint16_t>(frame, ip + ipv4_source_at) == ipv4_net >> 16) ||
        (type == RTE_ETHER_TYPE_IPV6 && get<uint32_t>(frame, ip + ipv6_source_at) == ipv6_net);
    return ours ? Origin::test : type == probe_type ? Origin::probe : Origin::stranger;
}

}  // namespace mlxq::harness
