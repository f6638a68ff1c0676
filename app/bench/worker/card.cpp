#include "card.h"

#include <dlfcn.h>
#include <mlxq_sim.h>
#include <nlohmann/json.hpp>

#include <array>
#include <stdexcept>
#include <system_error>

namespace mlxq::bench::card {
namespace {

template <typename Function>
class SimCall {
public:
    explicit SimCall(const char* name)
        : name_(name), function_(reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name))) {
        if (function_ == nullptr) {
            throw std::runtime_error(std::string(name) + " is missing; run under mlxq sim");
        }
    }

    size_t operator()(auto... arguments) const {
        const int result = function_(arguments...);
        if (result < 0) {
            throw std::system_error(-result, std::generic_category(), name_);
        }
        return result;
    }

private:
    const char* name_;
    Function* function_;
};

nlohmann::json read_report() {
    static const SimCall<decltype(mlxq_sim_report)> call("mlxq_sim_report");
    std::string text(call(nullptr, 0), '\0');
    call(text.data(), text.size() + 1);
    return nlohmann::json::parse(text);
}

}  // namespace

void inject(unsigned port, std::span<const uint8_t> frame) {
    static const SimCall<decltype(mlxq_sim_inject)> call("mlxq_sim_inject");
    call(port, frame.data(), frame.size());
}

void step() {
    static const SimCall<decltype(mlxq_sim_step)> call("mlxq_sim_step");
    call();
}

std::span<const uint8_t> capture(unsigned port) {
    static const SimCall<decltype(mlxq_sim_capture)> call("mlxq_sim_capture");
    static std::array<uint8_t, UINT16_MAX> frame;
    return {frame.data(), call(port, frame.data(), frame.size())};
}

void evict() {
    static const SimCall<decltype(mlxq_sim_evict)> call("mlxq_sim_evict");
    call();
}

void fault(const char* description) {
    static const SimCall<decltype(mlxq_sim_fault)> call("mlxq_sim_fault");
    call(description);
}

void clear_fault(const char* name) {
    static const SimCall<decltype(mlxq_sim_clear)> call("mlxq_sim_clear");
    call(name);
}

Frames frames() {
    const auto report = read_report();
    Frames frames;
    frames.received = report.at("frames").at("received");
    for (const auto& drop : report.at("drops").items()) {
        if (const uint64_t count = drop.value(); count != 0) {
            (drop.key().starts_with("tx_") ? frames.dropped_out : frames.dropped_in) += count;
            frames.causes += (frames.causes.empty() ? "" : ", ") + drop.key();
        }
    }
    if (frames.causes.empty()) {
        frames.causes = "none";
    }
    return frames;
}

BusLoad bus_load() {
    const auto report = read_report();
    if (const auto& violations = report.at("violations"); !violations.empty()) {
        throw std::runtime_error("the card saw a violation: " + violations.front().dump());
    }
    const auto both_ways = [&](const char* key) {
        return report.at(key).at("rx").get<double>() + report.at(key).at("tx").get<double>();
    };
    return {report.at("doorbells"), both_ways("descriptor_bytes"), both_ways("completion_bytes")};
}

}  // namespace mlxq::bench::card
