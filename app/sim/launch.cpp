#include "sim/launch.h"

#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <linux/if_tun.h>

#include "commands.h"
#include "kernel/sysfs.h"
#include "paths.h"
#include "sim/capture.h"
#include "sim/drain.h"
#include "sim/environment.h"
#include "sim/job.h"
#include "sim/name.h"
#include "sim/recorder.h"
#include "sim/report_file.h"
#include "wire/wire.h"

namespace mlxq::sim {
namespace {

using namespace std::chrono_literals;

// It is above those that shells use, and so is free in an attached process too.
constexpr int first_tap_descriptor = 300;

// Nothing changes unless all of them can be read.
void change_faults(const Options& options, const std::string& directory) {
    std::vector<std::pair<std::string, FaultSpec>> staged;
    std::vector<FaultSpec> cleared;
    std::string option;
    try {
        for (const std::string& text : options.cleared_faults) {
            option = "--clear " + text;
            cleared.push_back(parse_fault(text));
        }
        for (const std::string& text : options.faults) {
            option = "--fault " + text;
            const FaultSpec& spec = staged.emplace_back(option, parse_fault(text)).second;
            if (run().config.has_guest && !is_the_cards(spec.fault)) {
                throw std::invalid_argument(
                    "--kernel linux takes only the faults of a card; in the guest, set the host up "
                    "that way yourself");
            }
            check_hidable(spec, directory);
        }
        for (const FaultSpec& spec : cleared) {
            run().faults.clear(spec);
        }
        for (const auto& [text, spec] : staged) {
            option = text;
            run().faults.stage(spec);
        }
    } catch (const std::invalid_argument& error) {
        throw UsageError(fmt::format("{}: {}", option, error.what()));
    }
    if (!run().config.has_guest) {
        update_sysfs(directory, run());
    }
}

// Makes the interface, or joins one that is there. COMMAND inherits the descriptor.
FileDescriptor open_tap(const std::string& name) {
    FileDescriptor tap =
        own_or_throw(open("/dev/net/tun", O_RDWR | O_NONBLOCK), "cannot open /dev/net/tun");
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_flags = IFF_TAP | IFF_NO_PI;
    if (ioctl(tap.get(), TUNSETIFF, &request) != 0) {
        throw std::runtime_error(fmt::format(
            "cannot use {0} as a TAP interface: {1}; choose a free name and run as root, or first "
            "run: sudo ip tuntap add {0} mode tap user $USER",
            name, std::strerror(errno)));
    }
    return own_or_throw(fcntl(tap.get(), F_DUPFD, first_tap_descriptor), "cannot keep " + name);
}

void make_run_files(const Config& config, const std::string& directory) try {
    RunState& state = create_state(directory, config);
    if (!config.has_guest) {
        write_sysfs(directory, state);
    }
    for (unsigned port = 0; port < config.ports; ++port) {
        if (config.wire[port].kind == WireKind::tap) {
            prepare_tap(port, directory);
        }
    }
} catch (const std::system_error& error) {
    throw std::runtime_error(
        fmt::format("cannot make the card's files in {}: {}; set TMPDIR to a larger place",
                    directory, error.code().message()));
}

void prepare_input(const Plan& plan, unsigned port, const std::string& directory) {
    const PortWire& wire = plan.config.wire[port];
    const std::string& capture = plan.ends[port].in;
    Input& input = run().inputs[port];
    if (wire.kind == WireKind::gen) {
        input.frames = wire.generated.count != 0 ? wire.generated.count : Input::endless;
    } else if (wire.kind == WireKind::pcap) {
        const std::string path = directory + inbound_file + std::to_string(port);
        const FileDescriptor spool =
            own_or_throw(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), path);
        if (!capture.empty()) {
            spool_capture(capture, spool, input);
        }
        const bool is_endless = plan.repeat == 0 && input.lap_frames != 0;
        input.frames = is_endless ? Input::endless : input.lap_frames * plan.repeat;
        input.skipped *= std::max(plan.repeat, 1U);
    }
}

// A card, from before COMMAND starts until its last process has ended.
class Card {
public:
    // Every IN is checked before any file of the user's is overwritten.
    Card(const Options& options, const Plan& plan) : plan_(plan) {
        if (options.name) {
            name_.emplace(*options.name);
        }
        make_run_files(plan.config, directory());
        change_faults(options, directory());
        bool has_input = false;
        for (unsigned port = 0; port < plan.config.ports; ++port) {
            prepare_input(plan, port, directory());
            has_input |= run().inputs[port].is_finite();
            if (!plan.ends[port].tap.empty()) {
                run().taps[port] = taps_.emplace_back(open_tap(plan.ends[port].tap)).get();
            }
        }
        if (plan.config.until_drained && !has_input) {
            throw std::runtime_error("IN holds no frame, so --until-drained would test nothing");
        }
    }

    // Returns the exit status. The report is written however the run ends.
    int run_command(std::vector<std::string> command, ReportFile& report) {
        if (plan_.config.has_guest) {
            // That program is the card, and stands for COMMAND, which it runs in a virtual machine.
            command.insert(command.begin(),
                           {built_file("app/guest/mlxq-guest"), directory(), plan_.guest_kernel});
        } else {
            set_environment(directory());
        }
        try {
            recorder_.emplace(plan_, directory());
            const int status = supervise(command);
            report.write();
            return status;
        } catch (const std::exception& error) {
            report.write(error.what());
            throw;
        }
    }

    bool is_still_needed() const { return leaves_processes_ || is_state_in_use(directory()); }

    // SIGTERM is passed on to the card's processes, and a second one kills them. By now nobody
    // reads our output, so a failure goes into the report.
    void serve_until_unused(ReportFile& report) {
        RunMembers members(directory());
        // A process cannot be seen while it is in the middle of an exec.
        for (unsigned misses = 0, terminations = 0; misses < 3 && terminations < 2;) {
            if (!sleep_in_background(DrainWatch::interval)) {
                members.send_signal(++terminations == 1 ? SIGTERM : SIGKILL);
            }
            misses = members.any_left() ? 0 : misses + 1;
            serve();
        }
        report.write(failure_.value_or(""));
    }

private:
    const std::string& directory() const { return directory_.path(); }

    // After a failure, nothing more is recorded.
    void serve() {
        if (name_) {
            name_->answer(directory());
        }
        try {
            if (recorder_) {
                recorder_->update();
            }
        } catch (const std::exception& error) {
            failure_ = error.what();
            recorder_.reset();
        }
    }

    int supervise(const std::vector<std::string>& command) {
        if (plan_.config.until_drained) {
            std::signal(SIGINT, note_interruption);  // A shell has background commands ignore it.
        }
        const bool has_chores = name_ || plan_.config.captures ||
                                std::ranges::any_of(plan_.config.wire, [](const PortWire& wire) {
                                    return wire.kind == WireKind::pcap || wire.generated.count != 0;
                                });
        DrainWatch drain(plan_, run());
        Job job(command);
        std::optional<int> ending;
        while (!(ending = job.wait(has_chores ? DrainWatch::interval : 1h))) {
            if (failure_) {
                continue;
            }
            serve();
            if (failure_) {
                job.terminate();
            } else if (drain.update()) {
                job.interrupt();
            }
        }
        leaves_processes_ = job.finish();
        serve();
        if (failure_) {
            throw std::runtime_error(*failure_);
        }
        return drain.finish(*ending, leaves_processes_);
    }

    const Plan& plan_;
    RunDirectory directory_;
    std::optional<CardName> name_;
    std::vector<FileDescriptor> taps_;
    std::optional<Recorder> recorder_;
    std::optional<std::string> failure_;
    bool leaves_processes_ = false;
};

int start_card(const Options& options) {
    const Plan plan = make_plan(options);
    Card card(options, plan);
    ReportFile report(options.report);
    int status = card.run_command(options.command, report);
    if (const unsigned count = run().violation_count; count != 0) {
        const Violation& first = run().violations[0];
        say(fmt::format("{} violation{}; the first ({}): {}", count, count == 1 ? "" : "s",
                        first.check.data(), first.message.data()));
        status = exit_violation;
    }
    if (card.is_still_needed()) {
        continue_in_background(status);
        card.serve_until_unused(report);
    }
    return status;
}

int attach(const Options& options, const std::string& name) {
    const std::string directory = join_card(name);
    if (run().config.has_guest && !options.command.empty()) {
        throw UsageError(
            fmt::format("{} is in a virtual machine, where --attach cannot run a command", name));
    }
    ReportFile report(options.report);
    change_faults(options, directory);
    std::optional<int> ending;
    if (!options.command.empty()) {
        set_environment(directory);
        Job job(options.command);
        while (!(ending = job.wait(1h))) {
        }
        job.finish();
    }
    report.write();
    return shell_status(ending.value_or(0));
}

}  // namespace

int launch(const Options& options) try {
    defer_signals();
    return options.attach ? attach(options, *options.attach) : start_card(options);
} catch (const std::exception&) {
    if (interruption() == 0) {
        throw;
    }
    return exit_signal_base + interruption();
}

}  // namespace mlxq::sim
