#include "pipeline/checksum.h"

namespace mlxq::sim {
namespace {

constexpr uint16_t all_ones = 0xffff;

uint64_t accumulate(Bytes data) {
    uint64_t sum = 0;
    size_t at = 0;
    for (; at + 4 <= data.size(); at += 4) {
        sum += load<uint32_t>(&data[at]);
    }
    for (; at < data.size(); ++at) {
        sum += htobe16(at % 2 == 0 ? data[at] << 8 : data[at]);
    }
    return sum;
}

uint16_t fold(uint64_t sum) {
    while (sum > all_ones) {
        sum = (sum & all_ones) + (sum >> 16);
    }
    return sum;
}

uint16_t ip_header_sum(Bytes frame, const Layer& layer) {
    return internet_sum(frame.subspan(layer.l3, layer.l4 - layer.l3));
}

uint16_t transport_sum(Bytes frame, const Layer& layer) {
    const uint32_t length = layer.end - layer.l4;
    return fold(accumulate(frame.subspan(layer.addresses(), 2 * layer.address_size())) +
                htobe32(length) + htobe32(layer.protocol) +
                accumulate(frame.subspan(layer.l4, length)));
}

bool can_sum_transport(const Layer& layer) {
    return layer.whole_transport() && layer.payload <= layer.end;
}

uint32_t checksum_offset(const Layer& layer) {
    return layer.l4 + (layer.transport == Transport::tcp ? 16 : 6);
}

}  // namespace

uint16_t internet_sum(Bytes data) {
    return fold(accumulate(data));
}

bool ip_header_ok(Bytes frame, const Layer& layer) {
    return layer.length_ok && (layer.ip_version == 6 || ip_header_sum(frame, layer) == all_ones);
}

bool transport_checksum_ok(Bytes frame, const Layer& layer) {
    if (!layer.length_ok || !can_sum_transport(layer)) {
        return false;
    }
    if (layer.transport == Transport::udp && load<uint16_t>(&frame[checksum_offset(layer)]) == 0) {
        return layer.ip_version == 4;  // Only IPv4 lets a sender leave it out.
    }
    return transport_sum(frame, layer) == all_ones;
}

void fill_ip_checksum(std::span<uint8_t> frame, const Layer& layer) {
    if (layer.ip_version == 4) {
        uint8_t* field = &frame[layer.l3 + 10];
        store<uint16_t>(field, 0);
        store<uint16_t>(field, ~ip_header_sum(frame, layer));
    }
}

void fill_transport_checksum(std::span<uint8_t> frame, const Layer& layer) {
    if (can_sum_transport(layer)) {
        uint8_t* field = &frame[checksum_offset(layer)];
        store<uint16_t>(field, 0);
        const uint16_t checksum = ~transport_sum(frame, layer);
        store(field, checksum == 0 && layer.transport == Transport::udp ? all_ones : checksum);
    }
}

}  // namespace mlxq::sim
