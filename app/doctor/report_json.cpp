#include <nlohmann/json.hpp>

#include "doctor/report.h"

namespace mlxq::doctor {
namespace {

using Json = nlohmann::json;

Json or_null(const std::string& text) {
    return text.empty() ? Json() : Json(text);
}

Json or_null(const std::optional<unsigned>& number) {
    return number ? Json(*number) : Json();
}

Json or_null(const std::optional<PcieLink>& link) {
    return link ? Json{{"gigatransfers", link->gigatransfers}, {"width", link->width}} : Json();
}

Json json_of(const Device& device, const Port& port) {
    return {{"port", port.number - 1},
            {"interface", or_null(port.interface)},
            {"mac", or_null(port.mac)},
            {"link", port.link},
            {"megabits", or_null(port.megabits)},
            {"mtu", or_null(port.mtu)},
            {"path", device.has_path(port) ? Json(default_path) : Json()}};
}

Json json_of(const Device& device) {
    const PciFunction& function = device.function;
    Json ports = Json::array();
    for (const Port& port : device.ports) {
        ports.push_back(json_of(device, port));
    }
    return {{"address", function.address()},
            {"model", function.model() != nullptr ? Json(function.model()->name) : Json()},
            {"driver", or_null(function.driver())},
            {"firmware", or_null(device.firmware)},
            {"numa_node", function.numa_node() >= 0 ? Json(function.numa_node()) : Json()},
            {"pcie", or_null(device.pcie)},
            {"best_pcie", or_null(device.best_pcie)},
            {"ports", ports}};
}

Json json_of(const Finding& finding) {
    return {{"severity", name_of(finding.severity)},
            {"check", finding.problem.check},
            {"devices", finding.devices},
            {"cause", finding.problem.cause},
            {"remedy", finding.problem.remedy},
            {"fix", finding.problem.command}};
}

Json json_of(const Passed& passed) {
    return {{"check", passed.check}, {"message", passed.message}};
}

template <typename Item>
Json list_of(const std::vector<Item>& items) {
    Json list = Json::array();
    for (const Item& item : items) {
        list.push_back(json_of(item));
    }
    return list;
}

}  // namespace

// Names and paths need not be UTF-8.
std::string as_json(const Examination& result) {
    const Json report{{"devices", list_of(result.devices)},
                      {"passed", list_of(result.checks.passed())},
                      {"findings", list_of(result.checks.findings())},
                      {"command", result.command},
                      {"command_works_now", result.works_now}};
    return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace mlxq::doctor
