#include "top/sample.h"

#include <fmt/core.h>

namespace mlxq::top {
namespace {

struct Cause {
    const char* name;
    const char* advice;
    std::vector<const char*> includes = {};  // Causes that this xstat counts too.
};

// The first four are ethdev's, and so every driver's.
const std::vector<Cause> causes{
    {"rx_missed_errors",
     "The ring was full (imissed): the program is too slow. Add cores and queues, or lengthen it.",
     {"rx_discarded_packets"}},
    {"rx_mbuf_allocation_errors",
     "The pool was empty (rx_nombuf). Make it cover every ring and cache, or look for a leak."},
    {"rx_errors",
     "A frame did not fit its mbuf, or was damaged (ierrors). Use larger mbufs, or scatter.",
     {"rx_phy_crc_errors", "rx_phy_length_errors", "rx_phy_in_range_len_errors",
      "rx_phy_oversize_errors"}},
    {"tx_errors",
     "The driver could not send (oerrors). Read its log.",
     {"tx_unsendable_packets", "tx_lost_packets"}},
    {"rx_discarded_packets",
     "A queue was stopped or reset with frames in it. Poll it empty first."},
    {"rx_vlan_filtered_packets", "The VLAN filter dropped them. Add their VLAN, if you want them."},
    {"rx_phy_discard_packets", "The card's own buffer overflowed. Check PCIe with mlxq doctor."},
    {"rx_phy_oversize_errors", "Frames were longer than the MTU. Raise it."},
    {"rx_phy_crc_errors", "Frames were damaged on the wire. Check the cable and the modules."},
    {"rx_phy_length_errors", "Frames had a bad length. Check the MTU and the sender."},
    {"rx_phy_in_range_len_errors", "Frames had a wrong length field. Check the sender."},
    {"tx_unsendable_packets",
     "No card could send these mbufs. Find why with rte_eth_tx_prepare, and in the log."},
    {"tx_lost_packets", "A queue failed with packets in it, and was reset. The log says why."},
    {"tx_phy_discard_packets", "The port could not send. Check the link, and pause frames."},
};

uint64_t number(const Json& object, const std::string& key) {
    return object.contains(key) ? object[key].get<uint64_t>() : 0;
}

Json read_losses(const Json& xstats) {
    Json losses = Json::array();
    for (const Cause& cause : causes) {
        uint64_t count = number(xstats, cause.name);
        for (const char* other : cause.includes) {
            count -= std::min(count, number(xstats, other));
        }
        if (count != 0) {
            losses.push_back({{"cause", cause.name}, {"packets", count}, {"advice", cause.advice}});
        }
    }
    return losses;
}

// Other drivers tell only of their first few queues, in xstats, and nothing of their rings.
Json read_queues(Telemetry& program, unsigned port, const std::string& side, uint64_t count,
                 const Json& xstats) {
    Json queues = Json::array();
    for (unsigned index = 0; index < count; ++index) {
        Json queue{{"queue", index}};
        const std::string prefix = fmt::format("{}_q{}_", side, index);
        const Json own =
            program.ask(fmt::format("/mlxq/{}_queue", side), fmt::format("{},{}", port, index));
        if (own.is_object()) {
            queue.update(own);
        } else if (xstats.contains(prefix + "packets")) {
            queue["packets"] = number(xstats, prefix + "packets");
            queue["bytes"] = number(xstats, prefix + "bytes");
        } else {
            continue;
        }
        queues.push_back(queue);
    }
    return queues;
}

// The element of a list that has the same value for this key, or null.
Json counterpart(const Json& list, const Json& element, const char* key) {
    for (const Json& other : list) {
        if (other[key] == element[key]) {
            return other;
        }
    }
    return {};
}

void add_rate(Json& now, const Json& earlier, double seconds) {
    // A total that has fallen was reset in between.
    const auto per_second = [&](const char* key) {
        const uint64_t total = number(now, key);
        const uint64_t before = number(earlier, key);
        return static_cast<double>(total >= before ? total - before : total) / seconds;
    };
    now["packets_per_second"] = std::round(per_second("packets") * 10) / 10;
    if (now.contains("bytes")) {
        now["bits_per_second"] = std::round(per_second("bytes") * 8);
    }
}

std::string scaled(double value) {
    for (const char* unit : {"", " k", " M", " G"}) {
        if (value < 999.5) {
            return fmt::format("{:.3g}{}", value, unit);
        }
        value /= 1000;
    }
    return fmt::format("{:.3g} T", value);
}

std::string row(const std::string& label, const Json& counts) {
    std::string line =
        fmt::format("{:16}{:>12}{:>12}{:>16}", label, scaled(counts["packets_per_second"]),
                    scaled(counts["bits_per_second"]), number(counts, "packets"));
    if (counts.contains("ring_used")) {
        line += fmt::format("{:>8}/{}", number(counts, "ring_used"), number(counts, "ring_size"));
    }
    return line;
}

}  // namespace

Json read_ports(Telemetry& program) {
    Json ports = Json::array();
    for (const Json& id : program.ask("/ethdev/list")) {
        const Json info = program.ask("/ethdev/info", id.dump());
        const Json link = program.ask("/ethdev/link_status", id.dump());
        const Json xstats = program.ask("/ethdev/xstats", id.dump());
        if (!info.is_object() || !xstats.is_object()) {
            continue;  // It has just been closed.
        }
        Json port{{"port", id},
                  {"name", info.value("name", "")},
                  {"link_up", link.is_object() && link.value("status", "") == "UP"}};
        for (const std::string side : {"rx", "tx"}) {
            const uint64_t queues = number(info, "nb_" + side + "_queues");
            port[side] = {{"packets", number(xstats, side + "_good_packets")},
                          {"bytes", number(xstats, side + "_good_bytes")},
                          {"queues", read_queues(program, id, side, queues, xstats)}};
        }
        port["losses"] = read_losses(xstats);
        ports.push_back(port);
    }
    return ports;
}

void add_rates(Json& ports, const Json& earlier, double seconds) {
    for (Json& port : ports) {
        Json before = counterpart(earlier, port, "port");
        for (const char* side : {"rx", "tx"}) {
            add_rate(port[side], before[side], seconds);
            for (Json& queue : port[side]["queues"]) {
                add_rate(queue, counterpart(before[side]["queues"], queue, "queue"), seconds);
            }
        }
        for (Json& loss : port["losses"]) {
            add_rate(loss, counterpart(before["losses"], loss, "cause"), seconds);
        }
    }
}

std::vector<std::string> describe(const Json& ports) {
    std::vector<std::string> lines{
        fmt::format("{:16}{:>12}{:>12}{:>16}{:>13}", "", "Packets/s", "Bits/s", "Packets", "Ring")};
    for (const Json& port : ports) {
        lines.push_back(fmt::format("Port {}, {}, link {}", number(port, "port"),
                                    port.value("name", ""),
                                    port["link_up"] == true ? "up" : "down"));
        // Losses come before the queues, of which there may be more than a screen holds.
        for (const Json& loss : port["losses"]) {
            lines.push_back(fmt::format("  lost {:>21}{:>28}  {}",
                                        scaled(loss["packets_per_second"]), number(loss, "packets"),
                                        loss.value("cause", "")));
            lines.push_back("    " + loss.value("advice", ""));
        }
        for (const std::string side : {"rx", "tx"}) {
            lines.push_back(row("  " + side, port[side]));
            for (const Json& queue : port[side]["queues"]) {
                lines.push_back(row(fmt::format("    queue {}", number(queue, "queue")), queue));
            }
        }
    }
    if (ports.empty()) {
        lines.emplace_back("The program has no port.");
    }
    return lines;
}

}  // namespace mlxq::top
