#include <CLI/App.hpp>
#include <CLI/Validators.hpp>

#include "commands.h"
#include "sim/launch.h"

namespace mlxq {
namespace {

// CLI11 would read 010 as octal and -1 as a huge number.
const CLI::Validator decimal(
    [](std::string& text) -> std::string {
        if (text.empty() || text.find_first_not_of("0123456789") != std::string::npos) {
            return text + " is not a whole number, in decimal";
        }
        text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1));
        return "";
    },
    "");

std::string list_faults() {
    std::string list = "Faults, and their keys (each key=N but name and path):\n";
    for (size_t index = 0; index < sim::fault_count; ++index) {
        const sim::FaultKind& kind = kind_of(static_cast<sim::Fault>(index));
        list += fmt::format("  {:17}{:22}{}\n", kind.name, kind.keys, kind.summary);
    }
    return list;
}

// Refuses any option that was given and is not among these.
void allow_only(const CLI::App& command, std::initializer_list<std::string_view> taken,
                const char* reason) {
    for (const CLI::Option* option : command.parse_order()) {
        if (std::ranges::count(taken, option->get_name()) == 0) {
            throw UsageError(fmt::format("{} is not for {}; leave one of the two out",
                                         option->get_name(), reason));
        }
    }
}

void check_combination(const CLI::App& command, const sim::Options& options) {
    if (options.attach) {
        allow_only(command, {"--attach", "--fault", "--clear", "--report", "COMMAND"},
                   "--attach, whose card is running already");
        return;
    }
    if (!options.cleared_faults.empty()) {
        throw UsageError("--clear is for a card that is running; add --attach NAME");
    }
    if (options.command.empty()) {
        throw UsageError("COMMAND is required (see --help)");
    }
    if (wants_guest(options)) {
        allow_only(command,
                   {"--kernel", "--ports", "--wire", "--paced", "--repeat", "--pause", "--capture",
                    "--compress", "--report", "--fault", "--until-drained", "--name", "COMMAND"},
                   "--kernel linux, whose card is a ConnectX-5");
    }
}

}  // namespace

Action sim_command(CLI::App& command) {
    auto options = std::make_shared<sim::Options>();
    const auto number = [&](const char* name, auto& value, const char* help) {
        return command.add_option(name, value, help)->type_name("N")->transform(decimal);
    };
    command.description("Run a program on a software ConnectX, with no card, root or hugepages");
    command
        .add_option("--kernel", options->kernel,
                    "preload (default), an imitation; or linux[:SUITE|:DIRECTORY], the real one in "
                    "a virtual machine")
        ->type_name("KERNEL");
    command.add_option("--card", options->card, "ConnectX generation (default cx5)")
        ->type_name("CARD")
        ->transform(CLI::IsMember({"cx3", "cx4", "cx5", "cx6"}, CLI::ignore_case));
    command
        .add_option("--pci-id", options->pci_id,
                    "Another model of the family, such as 1018 for a ConnectX-5 VF")
        ->type_name("HEX");
    number("--ports", options->ports, "Number of ports (default 1; 2 with --wire pair)")
        ->check(CLI::Range(1U, sim::max_ports));
    command
        .add_option("--wire", options->wires,
                    "Where frames go: loop (default), pair, gen[:KEYS], switch, pcap:IN,OUT or "
                    "tap:NAME; may be repeated, for each PORT")
        ->type_name("[PORT=]WIRE")
        ->allow_extra_args(false);
    command.add_flag("--paced", options->paced,
                     "Replay at the capture's own pace, and drop what finds no buffer");
    number("--repeat", options->repeat, "Replay this many times (default 1; 0 is for ever)");
    command.add_flag("--pause", options->pause,
                     "Hold the sender back while a receive ring is full, instead of dropping");
    command
        .add_option("--capture", options->capture,
                    "Record what each port is offered and sends, as pcapng")
        ->type_name("FILE");
    number("--per-host", options->per_host,
           "Processes that share a host, and its ports, on the switch (default 1)")
        ->check(CLI::Range(1U, sim::max_switch_processes));
    command.add_option("--loss", options->loss, "Frames that the switch loses (default 0)")
        ->type_name("PERCENT");
    command.add_option("--reorder", options->reorder, "Frames that the switch delays (default 0)")
        ->type_name("PERCENT");
    command.add_flag("--stepped", options->stepped,
                     "Work only when the program says so, through mlxq_sim.h");
    command.add_flag("--until-drained", options->until_drained,
                     "Interrupt COMMAND once all input is delivered, and fail if it ends before");
    number("--compress", options->compress,
           "Longest group of compressed completions (default 0: none)")
        ->check(CLI::Range(0U, 32768U));
    number("--cqe-size", options->cqe_size, "Bytes in a cx3's completion (default 64)")
        ->check(CLI::IsMember({32, 64}));
    number("--mtu", options->mtu, "The interfaces' MTU at the start (default 1500)");
    number("--seed", options->seed, "Vary batches, delays and group lengths, from this seed");
    command
        .add_option("--fault", options->faults,
                    "Stage a fault, such as tx-error,after=1000 (see below); may be repeated")
        ->type_name("NAME[,KEY=VALUE...]")
        ->allow_extra_args(false);
    command.add_option("--name", options->name, "Let --attach find the card by this name")
        ->type_name("NAME");
    command
        .add_option("--attach", options->attach,
                    "Use the running card of this name; COMMAND is then optional")
        ->type_name("NAME");
    command.add_option("--clear", options->cleared_faults, "With --attach: end a fault")
        ->type_name("NAME[,port=N]")
        ->allow_extra_args(false);
    command.add_flag("--check-doorbells", options->check_doorbells,
                     "Stop at each write of a doorbell register and check it (slow)");
    command.add_option("--report", options->report, "Write counters and violations here, as JSON")
        ->type_name("FILE");
    command.add_option("COMMAND", options->command, "The program and its arguments, after --")
        ->type_name("");
    command.positionals_at_end();
    command.footer(
        list_faults() +
        "\nThe keys of gen, each optional; a size leaves out the CRC:\n"
        "  size=N|imix,proto=udp|tcp,ip=4|6,flows=N,count=N,rate=PPS\n"
        "\nPort N is interface simN; the first is at 0000:3b:00.0. The exit status is COMMAND's, "
        "or\n"
        "99 if it did something that a card leaves undefined.\n\n"
        "Example:\n"
        "  mlxq sim --card cx6 --wire pcap:in.pcap,out.pcap -- \\\n"
        "      dpdk-testpmd -d \"$(mlxq plugin)\" --no-huge -m 512 -a 3b:00.0 -- --no-flush-rx \\\n"
        "      --total-num-mbufs 8192");
    return [options, &command] {
        check_combination(command, *options);
        return sim::launch(*options);
    };
}

}  // namespace mlxq
