#include "sim/options.h"

#include <fmt/format.h>
#include <net/if.h>

#include <charconv>
#include <filesystem>

#include "commands.h"

namespace mlxq::sim {
namespace {

constexpr std::string_view pcap_prefix = "pcap:";
constexpr std::string_view tap_prefix = "tap:";
constexpr std::string_view linux_prefix = "linux:";

const CardType& choose_card(const Options& options) {
    const CardType& named = *find_card(options.card.value_or("cx5"));
    if (!options.pci_id) {
        return named;
    }
    char* end = nullptr;
    const unsigned long id = std::strtoul(options.pci_id->c_str(), &end, 16);
    std::vector<uint16_t> allowed;
    for (const CardType& card : all_cards()) {
        if (options.card && card.family() != named.family()) {
            continue;
        }
        if (*end == '\0' && card.pci_id == id) {
            return card;
        }
        allowed.push_back(card.pci_id);
    }
    throw UsageError(fmt::format("--pci-id {}: no such {}; use one of {:04x}", *options.pci_id,
                                 options.card ? "card in the family of " + *options.card : "card",
                                 fmt::join(allowed, ", ")));
}

// Either name may hold commas, so the text is split where the part before it names an existing
// file.
void split_captures(const std::string& names, Plan& plan) {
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
    plan.capture_in = names.substr(0, end);
    plan.capture_out = end < names.size() ? names.substr(end + 1) : "";
    if (plan.capture_in.empty() && plan.capture_out.empty()) {
        throw UsageError("--wire pcap: names no file; use pcap:IN,OUT, pcap:IN or pcap:,OUT");
    }
}

// If one name is given for several ports, each port's number is appended to it.
std::vector<std::string> name_taps(const std::string& list, std::optional<unsigned> ports) {
    std::vector<std::string> names(1);
    for (const char letter : list) {
        letter == ',' ? names.push_back("") : names.back().push_back(letter);
    }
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

WireKind choose_wire(const Options& options, Plan& plan) {
    if (!options.wire) {
        return options.stepped ? WireKind::program : WireKind::loop;
    }
    const std::string& wire = *options.wire;
    if (wire.starts_with(pcap_prefix)) {
        split_captures(wire.substr(pcap_prefix.size()), plan);
        return WireKind::pcap;
    }
    if (wire.starts_with(tap_prefix)) {
        plan.taps = name_taps(wire.substr(tap_prefix.size()), options.ports);
        return WireKind::tap;
    }
    for (const auto& [name, kind] : {std::pair{"loop", WireKind::loop},
                                     {"pair", WireKind::pair},
                                     {"gen", WireKind::gen},
                                     {"switch", WireKind::switched}}) {
        if (wire == name) {
            return kind;
        }
    }
    throw UsageError(fmt::format(
        "--wire {}: no such wire; use loop, pair, gen, switch, pcap:IN,OUT or tap:NAME", wire));
}

double probability(const char* option, const std::string& text) {
    const char* const last = text.data() + text.size() - (text.ends_with('%') ? 1 : 0);
    double percent = 0;
    const auto [end, error] = std::from_chars(text.data(), last, percent);
    if (error != std::errc() || end != last || !(percent >= 0 && percent <= 100)) {
        throw UsageError(
            fmt::format("{} {}: give a percentage from 0 to 100, such as 1 or 0.5%", option, text));
    }
    return percent / 100;
}

void configure_switch(const Options& options, Config& config) {
    if (config.wire != WireKind::switched &&
        (options.per_host || options.loss || options.reorder)) {
        throw UsageError("--per-host, --loss and --reorder are the switch's; add --wire switch");
    }
    config.per_host = options.per_host.value_or(1);
    config.loss = probability("--loss", options.loss.value_or("0"));
    config.reorder = probability("--reorder", options.reorder.value_or("0"));
}

void choose_kernel(const Options& options, Plan& plan) {
    plan.config.has_guest = wants_guest(options);
    if (!plan.config.has_guest && options.kernel != "preload") {
        throw UsageError(fmt::format(
            "--kernel {}: no such kernel; use preload, linux, linux:SUITE or linux:DIRECTORY",
            options.kernel));
    }
    if (options.kernel.starts_with(linux_prefix)) {
        plan.guest_kernel = options.kernel.substr(linux_prefix.size());
    }
    if (plan.config.has_guest && plan.config.wire == WireKind::switched) {
        throw UsageError(
            "--wire switch joins processes, and --kernel linux has one card; use pair");
    }
}

}  // namespace

bool wants_guest(const Options& options) {
    return options.kernel == "linux" || options.kernel.starts_with(linux_prefix);
}

Plan make_plan(const Options& options) {
    const CardType& card = choose_card(options);
    Plan plan;
    Config& config = plan.config;
    config.pci_id = card.pci_id;
    config.wire = choose_wire(options, plan);
    config.ports = options.ports.value_or(config.wire == WireKind::pair ? 2 : 1);
    if (!plan.taps.empty()) {
        config.ports = plan.taps.size();
    }
    config.mtu = options.mtu;
    config.mlx4_cqe_size = options.cqe_size;
    config.compress = card.is_mlx4() ? 0 : options.compress;
    config.stepped = options.stepped;
    config.checks_doorbells = options.check_doorbells;
    config.seeded = options.seed.has_value();
    config.seed = options.seed.value_or(0);
    configure_switch(options, config);
    choose_kernel(options, plan);
    config.until_drained = options.until_drained;
    if (config.until_drained && plan.capture_in.empty()) {
        throw UsageError("--until-drained needs input that ends; add --wire pcap:IN,OUT");
    }
    if (config.wire == WireKind::pair && config.ports % 2 != 0) {
        throw UsageError(fmt::format(
            "--wire pair joins ports in twos, so --ports must be even, not {}", config.ports));
    }
    if (config.mtu < card.min_mtu() || config.mtu > card.max_mtu()) {
        throw UsageError(fmt::format("--mtu {}: a {} takes {} to {}", config.mtu, card.generation,
                                     card.min_mtu(), card.max_mtu()));
    }
    if (config.mlx4_cqe_size != 64 && !card.is_mlx4()) {
        throw UsageError(
            "--cqe-size is for cx3; on later cards the program chooses, as with MLX5_CQE_SIZE=128");
    }
#ifndef __x86_64__
    if (config.checks_doorbells) {
        throw UsageError("--check-doorbells needs x86-64, where a write can be single-stepped");
    }
#endif
    return plan;
}

}  // namespace mlxq::sim
