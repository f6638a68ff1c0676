#include "runner.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <mutex>
#include <span>

#include "callgrind.h"
#include "child_process.h"
#include "paths.h"

namespace mlxq::bench {
namespace {

// A batch of trials shares one process, to save start-up time. Batches are short, so that there are
// enough to keep every core busy.
using Batch = std::vector<Trial*>;
constexpr size_t longest_batch = 8;

class Progress {
public:
    Progress(std::string activity, size_t total) : activity_(std::move(activity)), total_(total) {}
    ~Progress() { std::fputs(erase_line(), stderr); }

    void finished(const Trial& trial) {
        const std::lock_guard lock(mutex_);
        fmt::print(stderr, "{}[{}/{}] {}: {}{}", erase_line(), ++done_, total_, activity_,
                   trial.label, on_terminal_ ? "" : "\n");
    }

private:
    const char* erase_line() const { return on_terminal_ ? "\r\033[K" : ""; }

    const bool on_terminal_ = isatty(STDERR_FILENO) != 0;
    std::string activity_;
    size_t total_;
    size_t done_ = 0;
    std::mutex mutex_;
};

// Keeps the worker's last few lines, since a driver's own error comes before EAL's summaries of it.
class Log {
public:
    void add(const std::string& line) {
        lines_.push_back(line);
        if (lines_.size() > 4) {
            lines_.pop_front();
        }
    }

    std::string text() const {
        return lines_.empty() ? "" : fmt::format(" ({})", fmt::join(lines_, "; "));
    }

private:
    std::deque<std::string> lines_;
};

std::vector<Batch> make_batches(std::vector<Trial>& trials) {
    std::vector<Batch> batches;
    for (Trial& trial : trials) {
        auto batch = std::find_if(batches.begin(), batches.end(), [&](const Batch& other) {
            return other.front()->card == trial.card && other.size() < longest_batch;
        });
        (batch == batches.end() ? batches.emplace_back() : *batch).push_back(&trial);
    }
    return batches;
}

std::vector<std::string> worker_command(std::span<Trial* const> trials,
                                        const std::filesystem::path& dumps) {
    const Card& card = trials.front()->card;
    std::vector<std::string> words{own_path(),
                                   "sim",
                                   "--stepped",
                                   "--ports=2",
                                   "--card=" + card.name,
                                   fmt::format("--compress={}", card.compress)};
    if (card.cqe_size != 0) {
        words.push_back(fmt::format("--cqe-size={}", card.cqe_size));
    }
    words.emplace_back("--");
    if (trials.front()->request.task == Task::count) {
        std::ranges::copy(callgrind_command(dumps), std::back_inserter(words));
    }
    words.push_back(built_file("app/bench/mlxq-bench-worker"));
    words.push_back(plugin_path());
    for (const Trial* trial : trials) {
        words.push_back(encode(trial->request));
    }
    return words;
}

// Returns how many trials were answered. The worker stops at the first that fails, so that what
// went wrong there cannot spoil the others.
size_t run_worker(std::span<Trial* const> trials, const std::filesystem::path& dumps,
                  Progress& progress) {
    size_t answered = 0;
    bool ready = false;
    bool failed = false;
    Log log;
    const auto record = [&](Answer answer) {
        Trial& trial = *trials[answered++];
        failed = !answer.error.empty();
        if (failed) {
            answer.error += log.text();
        }
        log = {};
        trial.dump = fmt::format("{}.{}", dumps.string(), answer.dump);
        trial.answer = std::move(answer);
        progress.finished(trial);
    };
    const std::string ending = run_process(worker_command(trials, dumps), [&](const auto& line) {
        if (line.starts_with('{')) {
            record(decode_answer(line));
        } else if (line == worker_ready) {
            ready = true;
            log = {};
        } else if (!line.empty()) {
            log.add(line);
        }
    });
    if (!ready) {
        throw std::runtime_error("the benchmark's worker did not start" + log.text());
    }
    if (!failed && (answered < trials.size() || !ending.empty())) {
        answered = std::min(answered, trials.size() - 1);
        Answer crash;
        crash.error = "the worker ended early: " + ending;
        record(crash);
    }
    return answered;
}

}  // namespace

size_t TrialSet::add(const std::string& label, const Card& card, const Request& request) {
    const auto same = std::ranges::find_if(trials_, [&](const Trial& trial) {
        return trial.card == card && trial.request == request;
    });
    const size_t index = same - trials_.begin();
    if (same == trials_.end()) {
        trials_.push_back({label, card, request, {}, {}});
    }
    return index;
}

void TrialSet::run(const std::string& activity, unsigned processes,
                   const std::filesystem::path& scratch) {
    const std::vector<Batch> batches = make_batches(trials_);
    Progress progress(activity, trials_.size());
    std::atomic<size_t> next_batch = 0;
    std::atomic<unsigned> next_file = 0;
    const auto work = [&] {
        for (size_t index = next_batch++; index < batches.size(); index = next_batch++) {
            for (std::span rest(batches[index]); !rest.empty();) {
                const auto dumps = scratch / std::to_string(next_file++);
                rest = rest.subspan(run_worker(rest, dumps, progress));
            }
        }
    };
    std::vector<std::future<void>> threads(processes);
    std::ranges::generate(threads, [&] { return std::async(std::launch::async, work); });
    for (auto& thread : threads) {
        thread.get();
    }
}

}  // namespace mlxq::bench
