#include "selftest/supervisor.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "paths.h"
#include "selftest/protocol.h"

namespace mlxq::selftest {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t most_log_lines = 200;

// Ctrl-C must not reach a worker, or the case that it interrupts would be reported as a crash.
constexpr ChildProcess::Options worker_options{
    .capture_output = true, .dies_with_parent = true, .own_process_group = true};

struct Message {
    std::string word;
    std::string key;
    std::string text;
};

std::optional<Message> message_in(const std::string& line) {
    if (!line.starts_with(message_mark)) {
        return std::nullopt;
    }
    Message message;
    std::istringstream fields(line.substr(message_mark.size()));
    std::getline(fields, message.word, '\t');
    std::getline(fields, message.key, '\t');
    std::getline(fields, message.text);
    return message;
}

std::string worker_path() {
    return built_file("app/selftest/mlxq-selftest-worker");
}

Clock::time_point after(double seconds) {
    return Clock::now() + std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
}

std::vector<std::string> worker_command(const PortPair& ports, const std::vector<CaseName>& cases,
                                        const Timing& timing, const DriverRun& run) {
    std::vector<std::string> words{worker_path(), fmt::format("stock={}", run.is_stock()),
                                   fmt::format("timeout={}", timing.timeout),
                                   fmt::format("seconds={}", timing.seconds)};
    for (const size_t index : {0, 1}) {
        const NamedPort& port = ports[index];
        const char end = "ab"[index];
        words.insert(words.end(), {fmt::format("{}-interface={}", end, port.interface),
                                   fmt::format("{}-device={}", end, run.devices[index]),
                                   fmt::format("{}-connectx3={}", end, port.function.is_mlx4()),
                                   fmt::format("{}-vf={}", end, port.function.model()->is_vf)});
    }
    for (size_t index = 0; index < cases.size(); ++index) {
        if (run.outcomes[index].status == Status::not_run) {
            words.push_back("case=" + cases[index].name);
        }
    }
    words.emplace_back("--");
    words.insert(words.end(), run.eal_arguments.begin(), run.eal_arguments.end());
    return words;
}

void add_to_log(std::vector<std::string>& log, const std::string& line) {
    if (!line.empty() && log.size() <= most_log_lines) {
        log.push_back(log.size() < most_log_lines ? line : "(more lines were left out)");
    }
}

void record(const Message& message, DriverRun& run, Outcome& outcome) {
    if (message.word == word::fact) {
        run.facts.emplace_back(message.key, message.text);
    } else if (message.word == word::figure) {
        run.figures.emplace_back(message.key, std::stod(message.text));
    } else if (message.word != word::waiting) {
        outcome.detail = message.text;
        outcome.status = message.word == word::passed    ? Status::passed
                         : message.word == word::skipped ? Status::skipped
                                                         : Status::failed;
    }
}

// Only a protocol message extends the deadline, since a driver that is stuck in a loop may well go
// on logging.
void follow_case(ChildProcess& worker, const Timing& timing, DriverRun& run, Outcome& outcome) {
    const double longest_silence = timing.timeout + timing.seconds + 1;
    const auto start = Clock::now();
    auto deadline = after(longest_silence);
    while (outcome.status == Status::not_run && interruption() == 0) {
        const std::optional<std::string> line = worker.read_line(deadline);
        const std::optional<Message> message = line ? message_in(*line) : std::nullopt;
        if (message) {
            record(*message, run, outcome);
            deadline = after(longest_silence);
        } else if (line && (outcome.log.size() < most_log_lines || Clock::now() < deadline)) {
            add_to_log(outcome.log, *line);
        } else if (worker.has_closed_output()) {
            outcome.status = Status::crashed;
            outcome.detail = "the driver's process ended: " + worker.end();
        } else if (interruption() == 0) {
            outcome.status = Status::hung;
            outcome.detail = fmt::format("no call returned for {:.0f} s", longest_silence);
        }
    }
    outcome.seconds = Seconds(Clock::now() - start).count();
}

}  // namespace

std::vector<CaseName> list_cases() {
    ChildProcess worker({worker_path(), "list"}, worker_options);
    std::vector<CaseName> cases;
    std::string complaint;
    while (const std::optional<std::string> line = worker.read_line(after(Timing().timeout))) {
        if (const std::optional<Message> message = message_in(*line)) {
            cases.push_back({message->key, message->text});
        } else {
            complaint += *line;
        }
    }
    if (cases.empty()) {
        throw std::runtime_error("the selftest's worker did not start: " + complaint);
    }
    return cases;
}

// A terminal that has gone must not stop the clean-up, so errors are ignored.
void show_progress(const std::string& text) {
    if (isatty(STDERR_FILENO) != 0) {
        std::fprintf(stderr, "\r\033[K%s", text.c_str());
    } else if (!text.empty()) {
        std::fprintf(stderr, "%s\n", text.c_str());
    }
}

void run_cases(const PortPair& ports, const std::vector<CaseName>& cases, const Timing& timing,
               DriverRun& run) {
    std::optional<ChildProcess> worker;
    for (size_t index = 0; index < cases.size() && interruption() == 0; ++index) {
        Outcome& outcome = run.outcomes[index];
        if (outcome.status != Status::not_run) {
            continue;
        }
        show_progress(
            fmt::format("{} [{}/{}] {}", run.name, index + 1, cases.size(), cases[index].name));
        if (!worker) {
            worker.emplace(worker_command(ports, cases, timing, run), worker_options);
        }
        follow_case(*worker, timing, run, outcome);
        if (outcome.is_bad()) {
            worker.reset();
            if (cases[index].name == cable_case) {
                return;
            }
        }
    }
}

}  // namespace mlxq::selftest
