#include "sim/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "commands.h"

namespace mlxq::sim {
namespace {

namespace fs = std::filesystem;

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
    if (!config.is_switched() && (options.per_host || options.loss || options.reorder)) {
        throw UsageError("--per-host, --loss and --reorder are the switch's; add --wire switch");
    }
    if (config.is_switched() && options.pause) {
        throw UsageError("the switch has no flow control; leave --pause out, or use --wire pair");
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
    if (plan.config.has_guest && plan.config.is_switched()) {
        throw UsageError(
            "--wire switch joins processes, and --kernel linux has one card; use pair");
    }
}

void configure_input(const Options& options, Plan& plan) {
    bool has_capture = false;
    bool has_count = false;
    bool is_endless = options.repeat == 0U;
    for (unsigned port = 0; port < plan.config.ports; ++port) {
        const PortWire& wire = plan.config.wire[port];
        has_capture |= !plan.ends[port].in.empty();
        has_count |= wire.generated.count != 0;
        is_endless |= wire.kind == WireKind::gen && wire.generated.count == 0;
    }
    if ((options.paced || options.repeat) && !has_capture) {
        throw UsageError("--paced and --repeat are a replay's; add --wire pcap:IN");
    }
    if (options.until_drained && (is_endless || !(has_capture || has_count))) {
        throw UsageError(
            "--until-drained needs input that ends, and none that does not; use --wire "
            "pcap:IN,OUT or --wire gen:count=N");
    }
    plan.repeat = options.repeat.value_or(1);
    plan.config.until_drained = options.until_drained;
}

// Ports may share an IN, or an OUT.
void check_distinct(const Options& options, const Plan& plan) {
    std::vector<std::pair<std::string_view, std::string>> files;
    for (const WireEnd& end : plan.ends) {
        files.emplace_back("IN", end.in);
    }
    for (const WireEnd& end : plan.ends) {
        files.emplace_back("OUT", end.out);
    }
    files.emplace_back("the capture", options.capture);
    files.emplace_back("the report", options.report);
    for (auto one = files.begin(); one != files.end(); ++one) {
        for (auto other = one + 1; other != files.end(); ++other) {
            if (one->first != other->first && same_file(one->second, other->second)) {
                throw UsageError(fmt::format("{} is both {} and {}; name two different files",
                                             other->second, one->first, other->first));
            }
        }
    }
}

}  // namespace

bool same_file(const std::string& one, const std::string& other) {
    std::error_code error;
    if (one.empty() || other.empty() || fs::is_character_file(one, error)) {
        return false;
    }
    const fs::path resolved = fs::weakly_canonical(fs::absolute(one), error);
    return (!error && resolved == fs::weakly_canonical(fs::absolute(other), error)) ||
           fs::equivalent(one, other, error);
}

bool wants_guest(const Options& options) {
    return options.kernel == "linux" || options.kernel.starts_with(linux_prefix);
}

Plan make_plan(const Options& options) {
    const CardType& card = choose_card(options);
    Plan plan;
    Config& config = plan.config;
    config.pci_id = card.pci_id;
    choose_wires(options, plan);
    plan.capture = options.capture;
    config.captures = !options.capture.empty();
    config.pauses = options.pause;
    config.mtu = options.mtu;
    config.mlx4_cqe_size = options.cqe_size;
    config.compress = card.is_mlx4() ? 0 : options.compress;
    config.stepped = options.stepped;
    config.checks_doorbells = options.check_doorbells;
    config.seeded = options.seed.has_value();
    config.seed = options.seed.value_or(0);
    configure_switch(options, config);
    choose_kernel(options, plan);
    configure_input(options, plan);
    check_distinct(options, plan);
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
