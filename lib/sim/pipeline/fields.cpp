#include "pipeline/fields.h"

#include <bit>

namespace mlxq::sim {
namespace {

void extract_layer(Bytes frame, const Layer& layer, unsigned part, Fields& fields) {
    const auto set = [&](BitField field, uint32_t value) { fields.set(field.in(part), value); };
    fields.copy(match::destination_mac.in(part), &frame[layer.l2]);
    fields.copy(match::source_mac.in(part), &frame[layer.l2 + sizeof(Mac)]);
    set(match::ether_type, layer.ether_type);
    if (layer.first_tag != Tag::none) {
        set(match::tci, layer.tci);
        set(layer.first_tag == Tag::customer ? match::has_customer_tag : match::has_service_tag, 1);
    }
    if (layer.ip_version == 0) {
        return;
    }
    const bool is_ipv4 = layer.ip_version == 4;
    const uint32_t first_word = load_be32(&frame[layer.l3]);
    set(match::ip_version, layer.ip_version);
    set(match::protocol, layer.protocol);
    set(match::traffic_class, first_word >> (is_ipv4 ? 16 : 20));
    set(match::is_fragment, layer.is_fragment ? 1 : 0);
    set(match::hop_limit, frame[layer.l3 + (is_ipv4 ? 8 : 7)]);
    fields.set(match::flow_label(part), is_ipv4 ? 0 : first_word);
    const uint8_t* addresses = &frame[layer.addresses()];
    fields.copy((is_ipv4 ? match::source_ipv4 : match::source_ipv6).in(part), addresses);
    fields.copy((is_ipv4 ? match::destination_ipv4 : match::destination_ipv6).in(part),
                addresses + layer.address_size());
    if (layer.transport == Transport::tcp) {
        set(match::tcp_source, load_be16(&frame[layer.l4]));
        set(match::tcp_destination, load_be16(&frame[layer.l4 + 2]));
        set(match::tcp_flags, load_be16(&frame[layer.l4 + 12]));
    } else if (layer.transport == Transport::udp) {
        set(match::udp_source, load_be16(&frame[layer.l4]));
        set(match::udp_destination, load_be16(&frame[layer.l4 + 2]));
    }
}

}  // namespace

Fields Fields::operator&(const Fields& mask) const {
    Fields masked;
    for (size_t at = 0; at < size; ++at) {
        masked.bytes[at] = bytes[at] & mask.bytes[at];
    }
    return masked;
}

// The terms do not depend on each other, so the processor can overlap them.
size_t Fields::Hasher::operator()(const Fields& fields) const {
    uint64_t hash = 0;
    for (size_t at = 0; at < size; at += sizeof hash) {
        hash += std::rotl(load<uint64_t>(&fields.bytes[at]) * (0x9e3779b97f4a7c15 + 2 * at), 29);
    }
    return hash;
}

Fields extract_fields(Bytes frame, const Headers& headers) {
    Fields fields;
    extract_layer(frame, headers.outer, match::outer, fields);
    if (headers.is_vxlan) {
        extract_layer(frame, headers.inner, match::inner, fields);
        fields.set(match::vni, headers.vni);
    }
    return fields;
}

}  // namespace mlxq::sim
