#include "protocol.h"

#include <nlohmann/json.hpp>

namespace mlxq::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Workload, frame_sizes, burst, queues, descriptors, rx_checksum,
                                   tx_checksum, fast_free, scatter, rss, rss_hash, tso_size,
                                   tx_pools, tx_heap_megabytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Driver, name, device, card_port, burst_mode, portable)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, task, workload, drivers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BusLoad, doorbells, descriptor_bytes, completion_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cost, rx, tx)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, error, rx_mode, tx_mode, packets, dump, bus,
                                   memory_bytes, warm, cold, shared_lines)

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
