// Feeds each input to the parser that MLXQ_FUZZ names. buildtools/fuzz runs it.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "fuzz.h"
#include "port.h"

namespace mlxq::fuzz {
namespace {

std::string variable(const char* name) {
    const char* value = std::getenv(name);
    expect(value != nullptr, name);
    return value;
}

}  // namespace

void expect(bool condition, const char* property) {
    if (!condition) {
        std::fprintf(stderr, "mlxq-fuzz: expected: %s\n", property);
        std::abort();
    }
}

void load_driver() {
    static std::once_flag started;
    std::call_once(started, [] { bench::start_eal(variable("MLXQ_PLUGIN")); });
}

}  // namespace mlxq::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace mlxq::fuzz;
    static const std::map<std::string, void (*)(Input&)> parsers{
        {"devargs", devargs},   {"flows", flows},   {"frames", frames},
        {"commands", commands}, {"faults", faults}, {"messages", messages},
        {"captures", captures},
    };
    static const auto parser = parsers.at(variable("MLXQ_FUZZ"));
    Input input({data, size});
    parser(input);
    return 0;
}
