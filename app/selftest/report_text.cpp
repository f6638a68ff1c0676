#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "selftest/report.h"

namespace mlxq::selftest {
namespace {

constexpr size_t log_lines_in_summary = 3;

std::string painted(const std::string& text, bool is_good, bool in_colour) {
    return in_colour ? fmt::format("\033[{}m{}\033[0m", is_good ? 32 : 31, text) : text;
}

std::string facts_text(const std::string& title, const Facts& facts) {
    std::string text = title + "\n";
    for (const auto& [key, value] : facts) {
        text += fmt::format("  {:<12} {}\n", key, value);
    }
    return text + "\n";
}

template <typename Cell>
std::string row(const Report& report, std::string_view title, Cell cell) {
    std::string text = fmt::format("{:<22}", title);
    for (const DriverRun& run : report.runs) {
        text += fmt::format("{:>10}", cell(run));
    }
    return text;
}

std::string heading_row(const Report& report, std::string_view title) {
    return row(report, title, [](const DriverRun& run) { return run.name; }) + "\n";
}

std::string totals(const Report& report) {
    std::string text = heading_row(report, "cases");
    for (const Status status : {Status::passed, Status::skipped, Status::failed, Status::crashed,
                                Status::hung, Status::not_run}) {
        const auto count = [&](const DriverRun& run) {
            return std::ranges::count(run.outcomes, status, &Outcome::status);
        };
        if (status == Status::passed || std::ranges::any_of(report.runs, count)) {
            text += row(report, name_of(status), count) + "\n";
        }
    }
    return text + "\n";
}

std::string figures(const Report& report) {
    std::vector<std::string> names;
    for (const DriverRun& run : report.runs) {
        for (const auto& figure : run.figures) {
            if (std::ranges::count(names, figure.first) == 0) {
                names.push_back(figure.first);
            }
        }
    }
    std::string text = heading_row(report, report.on_model ? "figures (not a card's)" : "figures");
    for (const std::string& name : names) {
        const auto cell = [&](const DriverRun& run) {
            const auto found =
                std::ranges::find(run.figures, name, &std::pair<std::string, double>::first);
            return found != run.figures.end() ? fmt::format("{:.2f}", found->second) : "-";
        };
        text += row(report, name, cell) + "\n";
    }
    return names.empty() ? "" : text + "\n";
}

// Visits each outcome with its title, such as "direct tso".
template <typename Visit>
void for_each_outcome(const Report& report, Visit visit) {
    for (const DriverRun& run : report.runs) {
        for (size_t index = 0; index < report.cases.size(); ++index) {
            visit(run.name + " " + report.cases[index].name, run.outcomes[index]);
        }
    }
}

// A driver's own error comes after its notices and before EAL's summaries, so the summary shows the
// last lines that are not EAL's.
std::string failures(const Report& report, bool in_colour) {
    std::string text;
    for_each_outcome(report, [&](const std::string& title, const Outcome& outcome) {
        if (outcome.is_bad()) {
            text += fmt::format("{} {}: {}\n", title,
                                painted(name_of(outcome.status), false, in_colour), outcome.detail);
            std::vector<std::string> lines = outcome.log;
            std::erase_if(lines, [](const std::string& line) { return line.starts_with("EAL:"); });
            for (const std::string& line :
                 std::span(lines).last(std::min(lines.size(), log_lines_in_summary))) {
                text += "    " + line + "\n";
            }
        }
    });
    return text.empty() ? "" : text + "\n";
}

std::string conclusion(const Report& report, bool in_colour) {
    std::string text;
    for (const std::string& problem : report.problems) {
        text += "Problem: " + problem + "\n";
    }
    if (report.on_model) {
        text +=
            "This ran on the software ConnectX. It proves nothing about a card, and its rates are "
            "not a card's.\n";
    }
    if (report.restored) {
        text += "Both interfaces are as they were.\n";
    }
    return text + "The selftest " + painted(verdict_of(report), report.passed(), in_colour) + ".\n";
}

std::string case_table(const Report& report) {
    std::string text = heading_row(report, "case");
    for (size_t index = 0; index < report.cases.size(); ++index) {
        const auto cell = [&](const DriverRun& run) { return name_of(run.outcomes[index].status); };
        text += fmt::format("{}   {}\n", row(report, report.cases[index].name, cell),
                            report.cases[index].summary);
    }
    return text + "\n";
}

std::string details(const Report& report) {
    std::string text = "Details and logs\n";
    for_each_outcome(report, [&](const std::string& title, const Outcome& outcome) {
        if (!outcome.detail.empty() || !outcome.log.empty()) {
            text +=
                fmt::format("{} {} after {:.2f} s{}{}\n", title, name_of(outcome.status),
                            outcome.seconds, outcome.detail.empty() ? "" : ": ", outcome.detail);
        }
        for (const std::string& line : outcome.log) {
            text += "    " + line + "\n";
        }
    });
    return text;
}

}  // namespace

std::string as_summary(const Report& report, bool in_colour) {
    return failures(report, in_colour) + totals(report) + figures(report) +
           conclusion(report, in_colour);
}

std::string as_whole_text(const Report& report) {
    std::string text = "mlxq selftest\n\n" + as_summary(report, false) + "\n" +
                       facts_text("Host", report.host) +
                       facts_text("Port A, which sends", report.ports[0]) +
                       facts_text("Port B, which receives", report.ports[1]);
    for (const DriverRun& run : report.runs) {
        Facts facts{{"devices", fmt::format("{}", fmt::join(run.devices, " "))},
                    {"EAL", fmt::format("{}", fmt::join(run.eal_arguments, " "))}};
        facts.insert(facts.end(), run.facts.begin(), run.facts.end());
        text += facts_text("Driver " + run.name, facts);
    }
    return text + case_table(report) + details(report);
}

}  // namespace mlxq::selftest
