#include "run.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <deque>
#include <fstream>
#include <sstream>
#include <thread>

#include "child_process.h"
#include "paths.h"
#include "protocol.h"
#include "sim/launch.h"

namespace mlxq::bench {
namespace {

using namespace std::chrono_literals;
using Clock = ChildProcess::Clock;

// These go by the program's use of the processor, so that a busy machine does not reach them.
constexpr auto longest_sleep = 10s;
constexpr auto longest_run = 600s;
constexpr auto exit_patience = 15s;
constexpr size_t lines_kept = 8;

std::vector<std::string> whole_command(const ProgramRun& run) {
    std::string profile;
    for (const char letter : run.scratch.string()) {
        profile.append(letter == '%' ? 2 : 1, letter);
    }
    std::vector<std::string> words{own_path(), "sim", "--stepped"};
    words.insert(words.end(), run.card_options.begin(), run.card_options.end());
    words.insert(words.end(), {"--", "valgrind", "--tool=callgrind", "--quiet", "--vgdb=no",
                               "--trace-children=yes", "--fair-sched=yes", "--instr-atstart=no",
                               "--collect-atstart=no", "--compress-strings=no", "--compress-pos=no",
                               "--callgrind-out-file=" + profile + "/profile.%p", "--"});
    words.insert(words.end(), run.command.begin(), run.command.end());
    return words;
}

// The sum of a profile's own costs. The line after "calls=" repeats the cost of what was called.
uint64_t instructions_in(const std::filesystem::path& profile) {
    uint64_t sum = 0;
    bool is_ours = false;
    std::ifstream file(profile);
    for (std::string line; std::getline(file, line);) {
        uint64_t source_line = 0;
        uint64_t cost = 0;
        if (line.starts_with("ob=")) {
            is_ours = line.ends_with(meter::library_name) || line.ends_with("libmlxq-sim.so");
        } else if (line.starts_with("calls=")) {
            std::getline(file, line);
        } else if (!is_ours && std::istringstream(line) >> source_line >> cost) {
            sum += cost;
        }
    }
    return sum;
}

// The processor time of all that `mlxq sim` has started.
std::chrono::milliseconds time_used(pid_t sim) {
    constexpr unsigned fields_before_utime = 11;
    uint64_t ticks = 0;
    for (const pid_t pid : descendants()) {
        std::string line;
        std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line, '\0');
        std::istringstream fields(line.substr(line.rfind(')') + 1));
        for (unsigned field = 0; field < fields_before_utime; ++field) {
            fields >> line;
        }
        uint64_t user = 0;
        uint64_t system = 0;
        ticks += pid != sim && fields >> user >> system ? user + system : 0;
    }
    return 1000ms * ticks / sysconf(_SC_CLK_TCK);
}

class Session {
public:
    explicit Session(const ProgramRun& run)
        : events_(make_events_file(run)),
          child_(whole_command(run), {.capture_output = true, .dies_with_parent = true}) {}

    // Returns what follows the event `counted`.
    std::string wait_for_count() {
        std::chrono::milliseconds used{};
        for (auto last_active = Clock::now();;) {
            read_output(250ms);
            const bool has_ended = has_exited();
            read_events();
            if (interruption() != 0) {
                fail("interrupted");
            } else if (event_ == meter::counted) {
                return details_;
            } else if (event_ == meter::failed) {
                fail(details_);
            } else if (has_ended) {
                fail("it ended " + stage());
            }
            if (const auto now_used = time_used(child_.pid()); now_used != used) {
                used = now_used;
                last_active = Clock::now();
            }
            if (used > longest_run || Clock::now() - last_active > longest_sleep) {
                fail((used > longest_run ? "it ran for too long " : "it went to sleep ") + stage());
            }
        }
    }

    void end() {
        if (!has_exited()) {
            child_.send_signal(SIGTERM);
        }
        for (const auto start = Clock::now();
             !has_exited() && Clock::now() - start < exit_patience;) {
            read_output(20ms);
        }
        if (!has_exited()) {
            for (const pid_t pid : descendants()) {
                kill(pid, SIGKILL);
            }
        }
    }

    void check_violations() {
        if (status_ && WIFEXITED(*status_) && WEXITSTATUS(*status_) == sim::exit_violation) {
            read_output(100ms);
            fail("it did something that a card leaves undefined");
        }
    }

private:
    static std::filesystem::path make_events_file(const ProgramRun& run) {
        std::filesystem::path path = run.scratch / "events";
        const std::ofstream emptied(path);
        setenv(meter::events_variable, path.c_str(), 1);
        return path;
    }

    bool has_exited() {
        status_ = status_ ? status_ : child_.wait(WNOHANG);
        return status_.has_value();
    }

    void read_output(std::chrono::milliseconds time) {
        const auto deadline = Clock::now() + time;
        while (const auto line =
                   Clock::now() < deadline ? child_.read_line(deadline) : std::nullopt) {
            if (line->find_first_not_of(" \t\r") != std::string::npos) {
                lines_.push_back(*line);
            }
            if (lines_.size() > lines_kept) {
                lines_.pop_front();
            }
        }
        std::this_thread::sleep_until(deadline);
    }

    // A line that has no end yet is still being written.
    void read_events() {
        std::ifstream file(events_);
        for (std::string line; event_ != meter::counted && event_ != meter::failed &&
                               std::getline(file, line) && !file.eof();) {
            event_ = line.substr(0, line.find(' '));
            details_ = line.substr(line.find(' ') + 1);
        }
    }

    std::string stage() const {
        if (event_.empty()) {
            return "before it was seen to call rte_eal_init; it must be a DPDK program that is "
                   "linked to DPDK's shared libraries";
        }
        if (event_ == meter::eal_called) {
            return "before it started a port of the card; EAL needs arguments such as --no-huge "
                   "-m 512 -a 3b:00.0";
        }
        return event_ == meter::port_started
                   ? "before it polled a port; it must start forwarding with no input"
                   : "before enough packets were counted; it must poll until it is signalled";
    }

    [[noreturn]] void fail(const std::string& reason) {
        if (has_exited()) {
            read_output(100ms);
        }
        const std::string output =
            lines_.empty() || interruption() != 0
                ? ""
                : fmt::format(". Its output ends:\n    {}", fmt::join(lines_, "\n    "));
        end();
        throw std::runtime_error(reason + output);
    }

    std::filesystem::path events_;
    ChildProcess child_;
    std::optional<int> status_;
    std::deque<std::string> lines_;
    std::string event_;  // The latest, or the first that ends the run.
    std::string details_;
};

}  // namespace

ProgramCost measure_program(const ProgramRun& run) {
    Session session(run);
    ProgramCost cost;
    pid_t pid = 0;
    std::istringstream(session.wait_for_count()) >> pid >> cost.received >> cost.sent;
    session.end();
    session.check_violations();
    cost.profile = run.scratch / fmt::format("profile.{}.1", pid);
    cost.instructions = instructions_in(cost.profile);
    if (cost.instructions == 0) {
        throw std::runtime_error("callgrind left no profile; set TMPDIR to a larger place");
    }
    return cost;
}

}  // namespace mlxq::bench
