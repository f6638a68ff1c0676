#include "selftest/report.h"

#include <fmt/chrono.h>
#include <sys/utsname.h>

#include <algorithm>

namespace mlxq::selftest {
namespace {

// What follows the first separator on the first line that starts with the key.
std::string value_in(const char* path, std::string_view key, char separator) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        if (line.starts_with(key)) {
            line.erase(0, line.find_first_not_of(" \"", line.find(separator) + 1));
            return line.substr(0, line.find('"'));
        }
    }
    return "unknown";
}

}  // namespace

Facts host_facts() {
    utsname system{};
    uname(&system);
    return {
        {"time", fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))},
        {"mlxq", MLXQ_VERSION},
        {"system", value_in("/etc/os-release", "PRETTY_NAME", '=')},
        {"kernel", fmt::format("{} {}", system.release, system.machine)},
        {"processor", value_in("/proc/cpuinfo", "model name", ':')},
    };
}

bool Report::passed() const {
    const auto is_sound = [](const Outcome& outcome) {
        return outcome.status == Status::passed || outcome.status == Status::skipped;
    };
    return problems.empty() && std::ranges::all_of(runs, [&](const DriverRun& run) {
               return (run.is_stock() && runs.size() > 1) ||
                      std::ranges::all_of(run.outcomes, is_sound);
           });
}

const char* name_of(Status status) {
    constexpr std::array names{"not run", "passed", "skipped", "failed", "crashed", "hung"};
    return names.at(static_cast<size_t>(status));
}

std::string verdict_of(const Report& report) {
    return report.passed() ? "passed" : "failed";
}

}  // namespace mlxq::selftest
