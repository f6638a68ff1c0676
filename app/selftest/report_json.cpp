#include <nlohmann/json.hpp>

#include "selftest/report.h"

namespace mlxq::selftest {
namespace {

using Json = nlohmann::json;

template <typename Pairs>
Json object_of(const Pairs& pairs) {
    Json object = Json::object();
    for (const auto& [key, value] : pairs) {
        object[key] = value;
    }
    return object;
}

Json json_of(const Report& report, const DriverRun& run) {
    Json cases = Json::array();
    for (size_t index = 0; index < report.cases.size(); ++index) {
        const Outcome& outcome = run.outcomes[index];
        cases.push_back({{"name", report.cases[index].name},
                         {"status", name_of(outcome.status)},
                         {"detail", outcome.detail},
                         {"seconds", outcome.seconds},
                         {"log", outcome.log}});
    }
    return {{"name", run.name},
            {"devices", run.devices},
            {"eal", run.eal_arguments},
            {"facts", object_of(run.facts)},
            {"figures", object_of(run.figures)},
            {"cases", cases}};
}

}  // namespace

std::string as_json(const Report& report) {
    Json drivers = Json::array();
    for (const DriverRun& run : report.runs) {
        drivers.push_back(json_of(report, run));
    }
    const Json whole{{"passed", report.passed()},
                     {"on_model", report.on_model},
                     {"restored", report.restored},
                     {"problems", report.problems},
                     {"host", object_of(report.host)},
                     {"ports", {object_of(report.ports[0]), object_of(report.ports[1])}},
                     {"drivers", drivers}};
    return whole.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace mlxq::selftest
