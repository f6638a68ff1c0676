// The software card's parsers.
#include <netinet/in.h>

#include <array>
#include <memory>

#include "fuzz.h"
#include "kernel/flow_request.h"
#include "pipeline/checksum.h"
#include "pipeline/offloads.h"
#include "pipeline/rss.h"
#include "state.h"

namespace mlxq::fuzz {
namespace {

using Buffer = std::vector<uint8_t>;

void append(Buffer& buffer, sim::Bytes more) {
    buffer.insert(buffer.end(), more.begin(), more.end());
}

// Arbitrary bytes, among the fields that lead a parser from one header to the next.
Buffer make_frame(Input& input) {
    static const std::array<Buffer, 8> pieces{{
        {0x08, 0, 0x45, 0, 0, 48, 0, 0, 0, 0, 64, IPPROTO_TCP, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8},
        {0, 1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0x50, 0x10, 0, 0, 0, 0, 0, 0},  // TCP
        {0x08, 0, 0x45, 0, 0, 98, 0, 0, 0, 0, 64, IPPROTO_UDP, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8},
        {0, 1, 0x12, 0xb5, 0, 78, 0, 0, 0x08, 0, 0, 0, 0, 0, 7, 0},  // UDP and VXLAN
        Buffer(12),                                                  // MAC addresses
        {0x81, 0, 0, 5},                                             // VLAN
        {0x86, 0xdd, 0x60, 0, 0, 0, 0, 28, IPPROTO_TCP, 64},
        Buffer(32),  // IPv6 addresses
    }};
    Buffer frame(12);
    for (unsigned count = input.below(12); count > 0; --count) {
        append(frame, input.one_in(8) ? input.bytes(input.below(64)) : input.pick(pieces));
    }
    frame.resize(std::max(frame.size(), sim::ethernet_header_size));
    while (!input.empty()) {
        const size_t place = input.below(256) % frame.size();
        frame[place] = input.take<uint8_t>();
    }
    return {frame.begin(), frame.end()};  // With no spare room, for ASan's sake.
}

void segment(const Buffer& packet, const sim::Headers& headers, size_t mss) {
    const size_t start = headers.innermost().payload;
    Buffer payload;
    Buffer frame;
    for (sim::Segmenter segmenter(packet, headers, mss); segmenter.next(frame);) {
        sim::fill_checksums(frame, segmenter.headers(), {true, true, true, true});
        append(payload, sim::Bytes(frame).subspan(start));
    }
    expect(std::ranges::equal(payload, sim::Bytes(packet).subspan(start)),
           "that the segments hold the payload");
}

// The lengths fit, unless the input then alters them.
Buffer make_flow_command(Input& input) {
    static constexpr uint32_t types[]{IBV_FLOW_SPEC_ETH,
                                      IBV_FLOW_SPEC_IPV4,
                                      IBV_FLOW_SPEC_IPV6,
                                      IBV_FLOW_SPEC_TCP,
                                      IBV_FLOW_SPEC_VXLAN_TUNNEL,
                                      IBV_FLOW_SPEC_ACTION_TAG,
                                      IBV_FLOW_SPEC_UDP | IBV_FLOW_SPEC_INNER,
                                      IBV_FLOW_SPEC_ACTION_DROP};
    ib_uverbs_create_flow request{};
    request.flow_attr.num_of_specs = input.below(6);
    Buffer specs;
    for (unsigned index = 0; index < request.flow_attr.num_of_specs; ++index) {
        const Buffer body = input.bytes(8 * input.below(12));
        ib_uverbs_flow_spec_hdr header{};
        header.type = input.pick(types);
        header.size = sizeof(header) + body.size();
        append(specs, sim::bytes_of(header));
        append(specs, body);
    }
    request.flow_attr.size = specs.size();

    ib_uverbs_cmd_hdr header{};
    header.command = IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_FLOW;
    header.in_words = (sizeof(request) + specs.size()) / 8;
    Buffer command;
    append(command, sim::bytes_of(header));
    command.resize(command.size() + sizeof(ib_uverbs_ex_cmd_hdr));
    append(command, sim::bytes_of(request));
    append(command, specs);
    if (input.one_in(8)) {
        command.resize(input.below(256));
    }
    while (!input.empty() && !command.empty()) {
        const size_t place = input.below(256) % command.size();
        command[place] = input.take<uint8_t>();
    }
    return {command.begin(), command.end()};
}

}  // namespace

void frames(Input& input) {
    sim::Rss rss;
    rss.fields = input.take<uint8_t>() | (input.one_in(2) ? uint64_t{IBV_RX_HASH_INNER} : 0);
    const size_t mss = 1 + input.below(64);
    Buffer frame = make_frame(input);

    const sim::Headers headers = sim::parse_headers(frame, sim::last_tunnel_on_receive);
    rss.hash(frame, headers);
    sim::extract_fields(frame, headers);
    const sim::Layer& layer = headers.innermost();
    if (layer.whole_transport() && layer.transport == sim::Transport::tcp) {
        segment(frame, headers, mss);
    }
    sim::fill_checksums(frame, headers, {true, true, true, true});
    if (layer.length_ok) {
        expect(sim::ip_header_ok(frame, layer), "a good IP checksum");
        expect(sim::transport_checksum_ok(frame, layer) ==
                   (layer.whole_transport() && layer.payload <= layer.end),
               "a good checksum in a whole TCP or UDP packet, only");
    }
}

void commands(Input& input) try {
    const Buffer written = make_flow_command(input);
    sim::Command command(written);
    const sim::FlowRequest request = sim::read_flow_request(command);
    expect(sim::spec_names(request).empty() == request.specs.empty(), "a name for each spec");
    sim::Rule rule;
    for (const sim::FlowSpec& spec : request.specs) {
        sim::apply_spec(spec, rule);
    }
} catch (const sim::Refusal& refusal) {
    expect(refusal.error > 0, "an error number");
}

void faults(Input& input) try {
    static constexpr const char* words[]{"tx-error",
                                         ",after=",
                                         "1",
                                         ",port=",
                                         "link-down",
                                         ",every=",
                                         ",ms=",
                                         "0",
                                         "fail-command",
                                         ",name=",
                                         "reg_mr",
                                         ",errno=",
                                         "hide",
                                         ",path=",
                                         "/sys",
                                         "/..",
                                         "no-steering",
                                         "-",
                                         "18446744073709551616",
                                         ",",
                                         "=",
                                         "{}"};
    static const auto state = std::make_unique<sim::RunState>(sim::Config{});
    sim::current_run = state.get();
    const sim::FaultSpec spec = sim::parse_fault(input.text(words));
    expect(spec.port.value_or(0) < state->config.ports, "a port that exists");
} catch (const std::invalid_argument& refusal) {
    expect(refusal.what()[0] != '\0', "a reason");
}

}  // namespace mlxq::fuzz
