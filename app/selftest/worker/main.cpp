// The ethdev program that runs the cases on one driver. See selftest/protocol.h.
#include <algorithm>
#include <map>

#include "cases.h"

namespace mlxq::selftest {
namespace {

Cases all_cases() {
    Cases all;
    for (const Cases& group : {frame_cases(), offload_cases(), steering_cases(), control_cases(),
                               error_cases(), load_cases()}) {
        all.insert(all.end(), group.begin(), group.end());
    }
    return all;
}

using Keys = std::multimap<std::string, std::string>;

Job job_from(const Keys& keys) {
    const auto value = [&](const std::string& key) {
        expect(keys.contains(key), "{}= is missing", key);
        return keys.find(key)->second;
    };
    const auto port = [&](const std::string& end) {
        return Job::Port{value(end + "interface"), value(end + "device"),
                         value(end + "connectx3") == "true", value(end + "vf") == "true"};
    };
    return {{port("a-"), port("b-")},
            value("stock") == "true",
            Seconds(std::stod(value("timeout"))),
            Seconds(std::stod(value("seconds")))};
}

// After a failure the card may still be using the case's pools, so nothing is freed.
void run_case(const Case& test, const Job& job, rte_mempool& pool) {
    Rig rig(job, pool);
    std::optional<std::string> reason_to_skip;
    try {
        try {
            test.run(rig);
        } catch (const Skip& skip) {
            reason_to_skip = skip.what();
        }
        rig.finish();
    } catch (const std::exception& failure) {
        say(word::failed, test.name, failure.what());
        std::_Exit(1);
    }
    say(reason_to_skip ? word::skipped : word::passed, test.name, reason_to_skip.value_or(""));
}

void serve(std::span<char*> arguments) {
    Keys keys;
    for (; !arguments.empty() && arguments[0] != std::string_view("--");
         arguments = arguments.subspan(1)) {
        const std::string word = arguments[0];
        keys.emplace(word.substr(0, word.find('=')), word.substr(word.find('=') + 1));
    }
    const Job job = job_from(keys);
    start_eal({arguments.begin(), arguments.end()});  // "--" stands for the program's name.
    const Pool pool = make_pool("frames", 12287, RTE_MBUF_DEFAULT_DATAROOM, 256);
    const Cases cases = all_cases();
    for (auto [name, end] = keys.equal_range("case"); name != end; ++name) {
        const auto found = std::ranges::find(cases, name->second, &Case::name);
        expect(found != cases.end(), "there is no case {}", name->second);
        run_case(*found, job, *pool);
    }
}

}  // namespace
}  // namespace mlxq::selftest

int main(int argc, char** argv) try {
    using namespace mlxq::selftest;
    if (argc == 2 && argv[1] == std::string_view("list")) {
        for (const Case& test : all_cases()) {
            say(word::listed, test.name, test.summary);
        }
    } else if (argc > 2) {
        unsetenv("MLXQ_DEVARGS");  // The report states all the devargs.
        serve(std::span(argv + 1, argc - 1));
    } else {
        std::fputs("This program is run by mlxq selftest; see mlxq selftest --help.\n", stderr);
        return 2;
    }
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
