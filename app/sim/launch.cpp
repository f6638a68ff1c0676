#include "sim/launch.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/if_tun.h>

#include <filesystem>

#include "child_process.h"
#include "commands.h"
#include "kernel/sysfs.h"
#include "paths.h"
#include "sim/capture.h"
#include "sim/drain.h"
#include "system_call.h"

namespace mlxq::sim {
namespace {

namespace fs = std::filesystem;

void say(const std::string& line) {
    std::fprintf(stderr, "mlxq sim: %s\n", line.c_str());
}

// LD_PRELOAD has no way to quote these.
bool can_preload_from(const std::string& path) {
    return path.find_first_of(" :$") == std::string::npos;
}

class RunDirectory {
public:
    RunDirectory() {
        std::error_code error;
        const fs::path temporary = fs::temp_directory_path(error);
        if (error) {
            throw std::system_error(error, "cannot use TMPDIR; set it to a directory, or unset it");
        }
        const std::string base = fs::canonical(temporary);
        path_ = (can_preload_from(base) ? base : "/tmp") + "/mlxq-sim.XXXXXX";
        if (mkdtemp(path_.data()) == nullptr) {
            throw_errno("cannot make " + path_);
        }
    }
    RunDirectory(const RunDirectory&) = delete;

    ~RunDirectory() {
        std::error_code ignored;
        fs::remove_all(path_, ignored);
    }

    const std::string& path() const { return path_; }

private:
    std::string path_;
};

bool same_file(const std::string& one, const std::string& other) {
    std::error_code error;
    if (one.empty() || other.empty() || fs::is_character_file(one, error)) {
        return false;
    }
    return fs::equivalent(one, other, error) ||
           fs::weakly_canonical(fs::absolute(one), error) ==
               fs::weakly_canonical(fs::absolute(other), error);
}

void check_distinct(const Plan& plan, const std::string& report) {
    const auto check = [](const std::string& kept, const std::string& written, const char* roles) {
        if (same_file(kept, written)) {
            throw UsageError(
                fmt::format("{} is both {}; name two different files", written, roles));
        }
    };
    check(plan.capture_in, plan.capture_out, "IN and OUT");
    check(plan.capture_in, report, "IN and the report");
    check(plan.capture_out, report, "OUT and the report");
}

void prepend_to_variable(const char* name, const std::string& value) {
    const char* old = std::getenv(name);
    setenv(name, (old != nullptr && *old != '\0' ? value + ":" + old : value).c_str(), 1);
}

// A model that was built with a sanitizer needs its runtime ahead of it, in any program.
void preload_own_sanitizer() {
    for (const char* symbol : {"__asan_init", "__tsan_init"}) {
        Dl_info runtime{};
        if (dladdr(dlsym(RTLD_DEFAULT, symbol), &runtime) != 0 &&
            std::strstr(runtime.dli_fname, ".so") != nullptr) {
            prepend_to_variable("LD_PRELOAD", runtime.dli_fname);
        }
    }
}

void set_environment(const std::string& directory) {
    std::string library = built_file("lib/sim/libmlxq-sim.so");
    if (!can_preload_from(library)) {
        const std::string link = directory + "/libmlxq-sim.so";
        fs::create_symlink(library, link);
        library = link;
    }
    setenv(directory_variable, directory.c_str(), 1);
    prepend_to_variable("LD_PRELOAD", library);
    preload_own_sanitizer();
    prepend_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
    if (run().config.checks_doorbells) {
        // The handlers allocate, which is safe: only a write to a register enters them.
        prepend_to_variable("TSAN_OPTIONS", "report_signal_unsafe=0");
    }
    // Open MPI 5 would overwrite the model's mmap with one that goes straight to the kernel.
    setenv("OMPI_MCA_memory", "^patcher", 0);
    // These would make libibverbs and DPDK bypass the model's sysfs.
    unsetenv("SYSFS_PATH");
    unsetenv("SYSFS_PCI_DEVICES");
}

void stage_faults(const std::vector<std::string>& faults, const std::string& directory) {
    for (const std::string& text : faults) {
        try {
            const FaultSpec spec = parse_fault(text);
            if (run().config.has_guest && !is_the_cards(spec.fault)) {
                throw std::invalid_argument(
                    "--kernel linux takes only the faults of a card; in the guest, set the host up "
                    "that way yourself");
            }
            check_hidable(spec, directory);
            run().faults.stage(spec);
        } catch (const std::invalid_argument& error) {
            throw UsageError(fmt::format("--fault {}: {}", text, error.what()));
        }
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
    return tap;
}

FileDescriptor open_spool(const std::string& path) {
    return own_or_throw(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666), path);
}

// The pcap wire's two ends, and what the user is told of them.
class Captures {
public:
    // IN is checked before OUT is overwritten.
    Captures(const Plan& plan, const std::string& directory, RunState& state)
        : state_(spool_in(plan.capture_in, directory, state)),
          writer_(plan.capture_out, open_spool(directory + outbound_file)),
          finished_(plan.capture_in.empty()) {}

    void update() {
        writer_.drain();
        if (!finished_ && state_.replayed.value() >= state_.replay_frames) {
            finished_ = true;
            const PortCounters& port = state_.ports[0];
            const uint64_t delivered = std::min(port.received.value(), state_.replay_frames);
            say(fmt::format("replay finished: {} frames delivered, {} dropped", delivered,
                            state_.replay_frames - delivered));
        }
    }

    void finish() {
        update();
        if (!finished_) {
            say(fmt::format("the command ended with {} of {} frames replayed",
                            state_.replayed.value(), state_.replay_frames));
        }
    }

private:
    static RunState& spool_in(const std::string& path, const std::string& directory,
                              RunState& state) {
        const FileDescriptor spool = open_spool(directory + inbound_file);
        state.replay_frames = path.empty() ? 0 : spool_capture(path, spool);
        return state;
    }

    const RunState& state_;
    CaptureWriter writer_;
    bool finished_;
};

// Runs COMMAND, and returns its status as a shell would give it. The signals that would end this
// process are passed on to COMMAND instead, so that the report and the clean-up still happen.
int supervise(const std::vector<std::string>& command, std::optional<Captures>& captures) {
    std::optional<DrainWatch> drain;
    if (run().config.until_drained) {
        drain.emplace(run());
    }
    sigset_t signals;
    sigemptyset(&signals);
    for (const int number :
         {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
        sigaddset(&signals, number);
    }
    sigset_t original_mask;
    sigprocmask(SIG_BLOCK, &signals, &original_mask);
    std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the status would be lost.
    ChildProcess child(command, {.dies_with_parent = true, .signal_mask = &original_mask});
    std::signal(SIGPIPE, SIG_IGN);

    const timespec interval =
        captures ? timespec{0, std::chrono::nanoseconds(DrainWatch::interval).count()}
                 : timespec{3600, 0};
    while (true) {
        // The terminal's signals (SI_KERNEL) have already reached COMMAND, in the same process
        // group. A hang-up goes only to the session's leader, so that one is always passed on.
        siginfo_t signal{};
        if (sigtimedwait(&signals, &signal, &interval) > 0 && signal.si_signo != SIGCHLD &&
            (signal.si_code != SI_KERNEL || signal.si_signo == SIGHUP)) {
            child.send_signal(signal.si_signo);
        }
        if (const std::optional<int> status = child.wait(WNOHANG)) {
            if (captures) {
                captures->finish();
            }
            const int shell_status =
                WIFSIGNALED(*status) ? exit_signal_base + WTERMSIG(*status) : WEXITSTATUS(*status);
            return drain ? drain->verdict(*status, shell_status) : shell_status;
        }
        if (captures) {
            captures->update();
        }
        if (drain) {
            drain->update(child.pid());
        }
    }
}

}  // namespace

int launch(const Options& options) {
    const Plan plan = make_plan(options);
    check_distinct(plan, options.report);
    const RunDirectory directory;
    RunState& state = create_state(directory.path(), plan.config);
    std::vector<std::string> command = options.command;
    if (plan.config.has_guest) {
        stage_faults(options.faults, directory.path());
        // That program is the card, and stands for COMMAND, which it runs in a virtual machine.
        command.insert(command.begin(),
                       {built_file("app/guest/mlxq-guest"), directory.path(), plan.guest_kernel});
    } else {
        write_sysfs(directory.path(), state);
        stage_faults(options.faults, directory.path());
        update_sysfs(directory.path(), state);
        set_environment(directory.path());
    }

    std::vector<FileDescriptor> taps;
    for (const std::string& name : plan.taps) {
        taps.push_back(open_tap(name));
        state.taps.at(taps.size() - 1) = taps.back().get();
    }

    std::optional<Captures> captures;
    if (plan.config.wire == WireKind::pcap) {
        captures.emplace(plan, directory.path(), state);
    }
    const std::string cannot_report = "cannot write " + options.report;
    FileDescriptor report;
    if (!options.report.empty()) {
        report = own_or_throw(
            open(options.report.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
            cannot_report);
    }

    const int status = supervise(command, captures);
    if (report && dprintf(report.get(), "%s", report_json(state).c_str()) < 0) {
        throw_errno(cannot_report);
    }
    if (const unsigned count = state.violation_count; count != 0) {
        say(fmt::format("{} violation{}; the first ({}): {}", count, count == 1 ? "" : "s",
                        state.violations[0].check.data(), state.violations[0].message.data()));
        return exit_violation;
    }
    return status;
}

}  // namespace mlxq::sim
