#include "measure.h"

#include <algorithm>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "child_process.h"
#include "runner.h"

namespace mlxq::bench {
namespace {

namespace fs = std::filesystem;

// Each worker under callgrind takes most of a gigabyte.
constexpr unsigned most_processes = 4;

class ScratchDirectory {
public:
    ScratchDirectory() {
        std::string name = fs::temp_directory_path() / "mlxq-bench-XXXXXX";
        if (mkdtemp(name.data()) == nullptr) {
            throw std::system_error(errno, std::generic_category(), name);
        }
        path_ = name;
    }
    ScratchDirectory(const ScratchDirectory&) = delete;
    ~ScratchDirectory() {
        std::error_code ignored;
        fs::remove_all(path_, ignored);
    }

    const fs::path& path() const { return path_; }

private:
    fs::path path_;
};

double quantile(std::vector<double> values, double fraction) {
    std::ranges::sort(values);
    return values[static_cast<size_t>(fraction * static_cast<double>(values.size() - 1))];
}

std::optional<Cycles> summarise(const std::vector<Round>& rounds, bool hugepages) {
    if (rounds.empty()) {
        return std::nullopt;
    }
    const auto column = [&](auto&& value) {
        std::vector<double> values(rounds.size());
        std::ranges::transform(rounds, values.begin(), value);
        return values;
    };
    const auto median_cost = [&](size_t side) {
        const auto median = [&](double Cost::*part) {
            return quantile(column([&](const Round& round) { return round[side].*part; }), 0.5);
        };
        return Cost{median(&Cost::rx), median(&Cost::tx), median(&Cost::loop)};
    };
    const auto ratios = column([](const Round& pair) { return pair[0].total() / pair[1].total(); });
    return Cycles{median_cost(0), median_cost(1), quantile(ratios, 0.5),
                  (quantile(ratios, 0.75) - quantile(ratios, 0.25)) / 2, hugepages};
}

Side read_side(const Trial& trial) {
    Side side{trial.request.drivers.front(), trial.answer, {}};
    if (!side.failed()) {
        side.instructions = read_dump(trial.dump, trial.answer.packets);
    }
    return side;
}

class Session {
public:
    Session(const std::vector<Cell>& cells, MeasureOptions options) : options_(std::move(options)) {
        for (const Cell& cell : cells) {
            results_.emplace_back().cell = cell;
        }
    }

    void count_instructions();
    void time_cycles();
    void find_shared_lines();
    const std::vector<Result>& results() const { return results_; }

private:
    Side cheapest(Result& result, const TrialSet& trials, const std::vector<size_t>& indices) const;

    // Runs one more task for each counted cell that is `wanted`, one process at a time.
    void follow_up(Task task, const std::string& activity, auto wanted, auto record);

    MeasureOptions options_;
    ScratchDirectory scratch_;
    std::vector<Result> results_;
};

// A configuration that fails spoils the cell, because it might have been the cheapest.
Side Session::cheapest(Result& result, const TrialSet& trials,
                       const std::vector<size_t>& indices) const {
    const Trial* best = &trials[*std::ranges::min_element(indices, {}, [&](size_t index) {
        return read_side(trials[index]).instructions.bursts.total();
    })];
    Side side = read_side(*best);
    if (side.failed()) {
        result.errors.push_back(side.driver.name + ": " + side.counted.error);
    } else if (!options_.keep.empty()) {
        std::string name = result.cell.name() + "." + side.driver.name + ".callgrind";
        std::ranges::replace(name, '/', '-');
        fs::copy_file(best->dump, options_.keep / name, fs::copy_options::overwrite_existing);
    }
    return side;
}

void Session::count_instructions() {
    TrialSet trials;
    const auto add = [&](const Cell& cell, const std::vector<Driver>& drivers) {
        std::vector<size_t> indices(drivers.size());
        std::ranges::transform(drivers, indices.begin(), [&](const Driver& driver) {
            return trials.add(cell.name() + " " + driver.name, cell.card,
                              {Task::count, cell.workload, {driver}});
        });
        return indices;
    };
    for (const Result& result : results_) {
        add(result.cell, result.cell.peers);
        add(result.cell, {result.cell.mlxq});
    }
    trials.run("instructions", std::clamp(std::thread::hardware_concurrency(), 1U, most_processes),
               scratch_.path());
    for (Result& result : results_) {
        result.mlxq = cheapest(result, trials, add(result.cell, {result.cell.mlxq}));
        result.stock = cheapest(result, trials, add(result.cell, result.cell.peers));
    }
}

void Session::follow_up(Task task, const std::string& activity, auto wanted, auto record) {
    TrialSet trials;
    std::vector<std::pair<Result*, size_t>> asked;
    for (Result& result : results_) {
        if (result.counted() && wanted(result.cell)) {
            const Request request{
                task, result.cell.workload, {result.mlxq.driver, result.stock.driver}};
            asked.emplace_back(&result, trials.add(result.cell.name(), result.cell.card, request));
        }
    }
    trials.run(activity, 1, scratch_.path());
    for (const auto& [result, index] : asked) {
        const Answer& answer = trials[index].answer;
        if (answer.error.empty()) {
            record(*result, answer);
        } else {
            result->errors.push_back(activity + ": " + answer.error);
        }
    }
}

void Session::time_cycles() {
    follow_up(
        Task::time, "cycles", [](const Cell&) { return true; },
        [](Result& result, const Answer& answer) {
            result.warm = summarise(answer.warm, answer.hugepages);
            result.cold = summarise(answer.cold, answer.hugepages);
        });
}

void Session::find_shared_lines() {
    follow_up(
        Task::sharing, "shared cache lines",
        [](const Cell& cell) { return cell.limits.no_shared_lines; },
        [](Result& result, const Answer& answer) { result.shared_lines = answer.shared_lines; });
}

}  // namespace

std::vector<Result> measure(const std::vector<Cell>& cells, const MeasureOptions& options) {
    if (!options.keep.empty()) {
        fs::create_directories(options.keep);
    }
    catch_interruption(SIGINT);
    Session session(cells, options);
    session.count_instructions();
    session.find_shared_lines();
    if (options.cycles) {
        session.time_cycles();
    }
    return session.results();
}

}  // namespace mlxq::bench
