#include "pipeline/offloads.h"

#include <algorithm>

#include "pipeline/checksum.h"

namespace mlxq::sim {
namespace {

constexpr uint8_t tcp_fin = 0x01;
constexpr uint8_t tcp_push = 0x08;
constexpr uint8_t tcp_cwr = 0x80;

}  // namespace

void fill_checksums(std::span<uint8_t> frame, const Headers& headers, Checksums wanted) {
    // The inner checksums come first, because the outer UDP checksum covers them.
    if (wanted.inner_ip) {
        fill_ip_checksum(frame, headers.inner);
    }
    if (wanted.inner_transport) {
        fill_transport_checksum(frame, headers.inner);
    }
    if (wanted.ip) {
        fill_ip_checksum(frame, headers.outer);
    }
    if (wanted.transport) {
        fill_transport_checksum(frame, headers.outer);
    }
}

bool Segmenter::next(std::vector<uint8_t>& frame) {
    const Layer& last = headers_.innermost();
    const Bytes payload = packet_.subspan(last.payload);
    const size_t offset = index_ * mss_;
    if (index_ > 0 && offset >= payload.size()) {
        return false;
    }
    const Bytes part = payload.subspan(offset, std::min(mss_, payload.size() - offset));
    frame.assign(packet_.begin(), payload.begin());
    frame.insert(frame.end(), part.begin(), part.end());

    fix_lengths(frame, headers_.outer);
    if (headers_.has_inner) {
        fix_lengths(frame, headers_.inner);
    }
    if (last.transport == Transport::tcp) {
        uint8_t* tcp = &frame[last.l4];
        store_be32(tcp + 4, load_be32(tcp + 4) + offset);
        if (index_ > 0) {
            tcp[13] &= ~tcp_cwr;
        }
        if (offset + part.size() < payload.size()) {
            tcp[13] &= ~(tcp_fin | tcp_push);
        }
    }
    ++index_;
    return true;
}

void Segmenter::fix_lengths(std::span<uint8_t> frame, Layer& layer) const {
    layer.end = frame.size();
    uint8_t* ip = &frame[layer.l3];
    if (layer.ip_version == 4) {
        store_be16(ip + 2, layer.end - layer.l3);
        store_be16(ip + 4, load_be16(ip + 4) + index_);
    } else {
        store_be16(ip + 4, layer.end - layer.l3 - ipv6_header_size);
    }
    if (layer.transport == Transport::udp) {
        store_be16(&frame[layer.l4 + 4], layer.end - layer.l4);
    }
}

}  // namespace mlxq::sim
