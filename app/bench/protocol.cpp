#include "protocol.h"

#include <nlohmann/json.hpp>

namespace mlxq::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Workload, frame_sizes, burst, queues, descriptors, rx_checksum,
                                   tx_checksum, fast_free, scatter, rss, rss_hash, keep_crc,
                                   timestamp, vlan_strip, vlan_filter, vlan_insert, mark, tunnel,
                                   tso_size, loop, bursts_waiting, tx_pools, tx_heap_megabytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Driver, name, device, card_port, burst_mode, portable)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, task, workload, drivers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BusLoad, doorbells, descriptor_bytes, completion_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cost, rx, tx, loop)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, error, rx_mode, tx_mode, packets, dump, bus,
                                   memory_bytes, warm, cold, hugepages, shared_lines)

namespace {

using Choice = std::pair<bool, std::vector<std::string>>;

std::vector<std::string> chosen(std::initializer_list<Choice> choices) {
    std::vector<std::string> all;
    for (const auto& [wanted, names] : choices) {
        if (wanted) {
            all.insert(all.end(), names.begin(), names.end());
        }
    }
    return all;
}

}  // namespace

std::vector<std::string> rx_offloads_of(const Workload& workload) {
    return chosen({
        {workload.rx_checksum, {"IPV4_CKSUM", "UDP_CKSUM", "TCP_CKSUM"}},
        {workload.rss_hash, {"RSS_HASH"}},
        {workload.scatter, {"SCATTER"}},
        {workload.keep_crc, {"KEEP_CRC"}},
        {workload.timestamp, {"TIMESTAMP"}},
        {workload.vlan_strip, {"VLAN_STRIP"}},
        {workload.vlan_filter, {"VLAN_FILTER"}},
    });
}

std::vector<std::string> tx_offloads_of(const Workload& workload) {
    return chosen({
        {workload.tx_checksum, {"IPV4_CKSUM", "UDP_CKSUM", "TCP_CKSUM"}},
        {workload.scatter, {"MULTI_SEGS"}},
        {workload.fast_free, {"MBUF_FAST_FREE"}},
        {workload.vlan_insert, {"VLAN_INSERT"}},
        {workload.tso_size != 0, {"TCP_TSO"}},
        {!workload.tunnel.empty(), {"OUTER_IPV4_CKSUM"}},
        {!workload.tunnel.empty() && workload.tso_size != 0, {workload.tunnel + "_TNL_TSO"}},
    });
}

std::string encode(const Request& request) {
    return nlohmann::json(request).dump();
}

std::string encode(const Answer& answer) {
    return nlohmann::json(answer).dump();
}

Request decode_request(const std::string& text) {
    return nlohmann::json::parse(text).get<Request>();
}

Answer decode_answer(const std::string& text) {
    return nlohmann::json::parse(text).get<Answer>();
}

}  // namespace mlxq::bench
