// What a run found.
#pragma once

#include "selftest/ports.h"

namespace mlxq::selftest {

struct CaseName {
    std::string name;
    std::string summary;
};

enum class Status : uint8_t { not_run, passed, skipped, failed, crashed, hung };

struct Outcome {
    Status status = Status::not_run;
    std::string detail;
    double seconds = 0;
    std::vector<std::string> log;

    bool is_bad() const { return status >= Status::failed; }
};

// One of mlxq's paths, or the stock driver.
struct DriverRun {
    std::string name;
    std::array<std::string, 2> devices;  // With their devargs.
    std::vector<std::string> eal_arguments;
    Facts facts;
    std::vector<std::pair<std::string, double>> figures;
    std::vector<Outcome> outcomes;  // One for each case.

    bool is_stock() const { return name == "stock"; }
};

struct Report {
    bool on_model = false;
    Facts host;
    std::array<Facts, 2> ports;
    std::vector<CaseName> cases;
    std::vector<DriverRun> runs;
    std::vector<std::string> problems;  // These concern the whole run, and no one case.
    bool restored = true;

    // The stock driver's failures do not count, unless it was the only driver that was asked for.
    bool passed() const;
};

Facts host_facts();

const char* name_of(Status status);
std::string verdict_of(const Report& report);

// The summary is for a terminal. The whole report adds each case and the drivers' logs.
std::string as_summary(const Report& report, bool in_colour);
std::string as_whole_text(const Report& report);
std::string as_json(const Report& report);

}  // namespace mlxq::selftest
