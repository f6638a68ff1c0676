// The option --wire.
#include <fmt/format.h>
#include <net/if.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "commands.h"
#include "sim/options.h"
#include "wire/wire.h"

namespace mlxq::sim {
namespace {

constexpr uint64_t longest_generated = 16000;
constexpr uint64_t most_flows = 10'000'000;
constexpr uint64_t highest_rate = 1'000'000'000;
constexpr uint64_t highest_count = 1'000'000'000'000;

std::vector<std::string> split_at_commas(const std::string& list) {
    std::vector<std::string> parts(1);
    for (const char letter : list) {
        letter == ',' ? parts.push_back("") : parts.back().push_back(letter);
    }
    return parts;
}

std::optional<uint64_t> whole_number(std::string_view text) {
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// Throws std::invalid_argument.
void set_generated(Generated& spec, const std::string& key, const std::string& value) {
    const auto number = [&](uint64_t least, uint64_t most, const char* other = "") {
        const uint64_t given = whole_number(value).value_or(0);
        if (given < least || given > most) {
            throw std::invalid_argument(
                fmt::format("{} takes {}a whole number from {} to {}", key, other, least, most));
        }
        return given;
    };
    const auto is_second = [&](const char* first, const char* second) {
        if (value != first && value != second) {
            throw std::invalid_argument(fmt::format("{} takes {} or {}", key, first, second));
        }
        return value == second;
    };
    if (key == "size") {
        spec.size = value == "imix" ? 0 : number(shortest_frame({}), longest_generated, "imix or ");
    } else if (key == "proto") {
        spec.is_tcp = is_second("udp", "tcp");
    } else if (key == "ip") {
        spec.is_ipv6 = is_second("4", "6");
    } else if (key == "flows") {
        spec.flows = number(1, most_flows);
    } else if (key == "count") {
        spec.count = number(1, highest_count);
    } else if (key == "rate") {
        spec.rate = number(1, highest_rate);
    } else {
        throw std::invalid_argument(
            fmt::format("there is no key '{}'; use size, proto, ip, flows, count and rate", key));
    }
}

Generated parse_generated(const std::string& list) try {
    Generated spec;
    std::vector<std::string> keys;
    for (std::string setting : split_at_commas(list)) {
        std::ranges::transform(setting, setting.begin(),
                               [](unsigned char letter) { return std::tolower(letter); });
        setting.erase(0, setting.find_first_not_of(' '));
        if (setting.empty()) {
            continue;
        }
        const std::string key = setting.substr(0, setting.find('='));
        if (std::ranges::count(keys, key) != 0) {
            throw std::invalid_argument(key + " is given twice");
        }
        set_generated(spec, key, setting.substr(std::min(key.size() + 1, setting.size())));
        keys.push_back(key);
    }
    if (std::ranges::count(keys, "size") == 0) {
        spec.size = shortest_frame(spec);
    } else if (spec.size != 0 && spec.size < shortest_frame(spec)) {
        throw std::invalid_argument(
            fmt::format("these headers need size={} or more", shortest_frame(spec)));
    }
    return spec;
} catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("--wire gen:{}: {}", list, error.what()));
}

// Either name may hold commas, so the text is split where the part before it names an existing
// file.
WireEnd split_captures(const std::string& names) {
    std::vector<size_t> ends;
    for (size_t at = 1; at <= names.size(); ++at) {
        std::error_code ignored;
        if ((at == names.size() || names[at] == ',') &&
            std::filesystem::exists(names.substr(0, at), ignored) &&
            !std::filesystem::is_directory(names.substr(0, at), ignored)) {
            ends.push_back(at);
        }
    }
    if (ends.size() > 1) {
        throw UsageError(fmt::format("--wire pcap:{}: IN could be {} or {}; rename one", names,
                                     names.substr(0, ends[0]), names.substr(0, ends[1])));
    }
    const size_t end = !ends.empty() ? ends[0] : names.starts_with(',') ? 0 : names.rfind(',');
    WireEnd files{names.substr(0, end), end < names.size() ? names.substr(end + 1) : "", ""};
    if (files.in.empty() && files.out.empty()) {
        throw UsageError("--wire pcap: names no file; use pcap:IN,OUT, pcap:IN or pcap:,OUT");
    }
    return files;
}

// If one name is given for several ports, each port's number is appended to it.
std::vector<std::string> name_taps(const std::string& list, std::optional<unsigned> ports) {
    std::vector<std::string> names = split_at_commas(list);
    if (names.size() == 1 && !list.empty() && ports.value_or(1) > 1) {
        names.clear();
        while (names.size() < ports) {
            names.push_back(list + std::to_string(names.size()));
        }
    }
    if (names.size() > max_ports || names.size() != ports.value_or(names.size())) {
        throw UsageError(fmt::format("--wire tap:{}: name one interface for each port, {} at most",
                                     list, ports.value_or(max_ports)));
    }
    for (const std::string& name : names) {
        if (name.empty() || name.size() >= IFNAMSIZ ||
            name.find_first_of("/:% \t\n") != std::string::npos) {
            throw UsageError(fmt::format(
                "--wire tap:{}: an interface's name has 1 to {} bytes, and no space, /, : or %",
                list, IFNAMSIZ - 1));
        }
    }
    return names;
}

// One --wire, without its port's number.
struct Choice {
    PortWire wire;
    WireEnd files;
    std::vector<std::string> taps;
};

Choice parse_wire(const std::string& text, std::optional<unsigned> ports) {
    const std::string name = text.substr(0, text.find(':'));
    const bool has_details = name.size() != text.size();
    const std::string details = has_details ? text.substr(name.size() + 1) : "";
    Choice choice;
    WireKind& kind = choice.wire.kind;
    if (name == "gen") {
        kind = WireKind::gen;
        choice.wire.generated = parse_generated(details);
    } else if (name == "pcap" && has_details) {
        kind = WireKind::pcap;
        choice.files = split_captures(details);
    } else if (name == "tap" && has_details) {
        kind = WireKind::tap;
        choice.taps = name_taps(details, ports);
    } else if (text == "pair" || text == "switch") {
        kind = text == "pair" ? WireKind::pair : WireKind::switched;
    } else if (text != "loop") {
        throw UsageError(fmt::format(
            "--wire {}: no such wire; use loop, pair, gen, switch, pcap:IN,OUT or tap:NAME", text));
    }
    return choice;
}

struct Choices {
    std::optional<Choice> of_others;
    std::array<std::optional<Choice>, max_ports> of_port;
};

Choices parse_wires(const Options& options) {
    Choices choices;
    for (const std::string& text : options.wires) {
        const size_t equals = text.find('=');
        const auto port = equals != text.npos ? whole_number(text.substr(0, equals)) : std::nullopt;
        if (port >= max_ports) {
            throw UsageError(fmt::format("--wire {}: ports are 0 to {}", text, max_ports - 1));
        }
        std::optional<Choice>& choice = port ? choices.of_port[*port] : choices.of_others;
        if (choice) {
            throw UsageError(fmt::format(
                "--wire {}: that port has a wire already; give each its own, as in --wire 1=gen",
                text));
        }
        choice = port ? parse_wire(text.substr(equals + 1), 1) : parse_wire(text, options.ports);
        if (choice->wire.kind == WireKind::switched && (port || options.wires.size() > 1)) {
            throw UsageError("--wire switch takes all the ports; give it alone, with no number");
        }
    }
    for (unsigned port = 0; port < max_ports; ++port) {
        const std::optional<Choice>& choice = choices.of_port[port];
        if (choice && choice->wire.kind == WireKind::pair && !choices.of_port[port ^ 1]) {
            choices.of_port[port ^ 1] = choice;
        }
    }
    return choices;
}

unsigned count_ports(const Options& options, const Choices& choices) {
    unsigned ports = 1;
    if (choices.of_others) {
        const bool is_pair = choices.of_others->wire.kind == WireKind::pair;
        ports = std::max<size_t>(choices.of_others->taps.size(), is_pair ? 2 : 1);
    }
    ports = options.ports.value_or(ports);
    for (unsigned port = ports; port < max_ports; ++port) {
        ports = choices.of_port[port] ? port + 1 : ports;
    }
    return ports;
}

void check_pairs(const Config& config) {
    for (unsigned port = 0; port < config.ports; ++port) {
        if (config.wire[port].kind != WireKind::pair) {
            continue;
        }
        if ((port ^ 1) >= config.ports) {
            throw UsageError(fmt::format(
                "--wire pair joins ports in twos, so --ports must be even, not {}", config.ports));
        }
        if (config.wire[port ^ 1].kind != WireKind::pair) {
            throw UsageError(fmt::format(
                "--wire pair joins port {} to port {}, so that one can have no other wire", port,
                port ^ 1));
        }
    }
}

}  // namespace

void choose_wires(const Options& options, Plan& plan) {
    const Choices choices = parse_wires(options);
    Choice others = choices.of_others.value_or(Choice{});
    if (!choices.of_others && options.stepped) {
        others.wire.kind = WireKind::program;
    }
    if (!others.files.in.empty() && choices.of_port[0]) {
        throw UsageError(
            fmt::format("{0} would go to port 0, which has another wire; name a port "
                        "for it, as in --wire 1=pcap:{0}",
                        others.files.in));
    }
    plan.config.ports = count_ports(options, choices);
    for (unsigned port = 0; port < plan.config.ports; ++port) {
        const std::optional<Choice>& own = choices.of_port[port];
        const Choice& choice = own ? *own : others;
        PortWire& wire = plan.config.wire[port] = choice.wire;
        WireEnd& end = plan.ends[port] = choice.files;
        if (!own && port != 0) {
            end.in.clear();
        }
        if (wire.kind == WireKind::tap) {
            if (!own && port >= choice.taps.size()) {
                throw UsageError(fmt::format("--wire tap: names no interface for port {}", port));
            }
            end.tap = choice.taps[own ? 0 : port];
        }
        wire.has_out_file = !end.out.empty();
        wire.is_timed = wire.generated.rate != 0 || (options.paced && !end.in.empty());
    }
    check_pairs(plan.config);
}

}  // namespace mlxq::sim
