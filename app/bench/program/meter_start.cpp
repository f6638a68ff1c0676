// Gives the program the driver that is being measured, however it comes by its EAL arguments.
#include <fcntl.h>
#include <rte_eal.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "meter.h"

namespace mlxq::bench::meter {
namespace {

using Words = std::vector<std::string>;

// The stock drivers refuse these.
constexpr std::array own_devargs{"path", "poll_batch", "tx_signal", "driver_name"};

std::string for_stock(const std::string& device) {
    std::istringstream parts(device);
    std::string result;
    std::getline(parts, result, ',');
    for (std::string part; std::getline(parts, part, ',');) {
        if (std::ranges::count(own_devargs, part.substr(0, part.find('='))) == 0) {
            result += "," + part;
        }
    }
    const char* needed = std::getenv(stock_devargs_variable);
    const std::string_view setting = needed != nullptr ? needed : "";
    if (result.find(setting.substr(0, setting.find('='))) == std::string::npos) {
        result.append(",").append(setting);
    }
    return result;
}

// Makes "-aVALUE" and "--allow=VALUE" into two words, and the same for -d.
Words separate_values(const Words& given) {
    Words words;
    for (const std::string& word : given) {
        if (word.starts_with("--allow=") || word.starts_with("--driver-path=")) {
            words.insert(words.end(), {word.substr(1, 2), word.substr(word.find('=') + 1)});
        } else if (word.size() > 2 && (word.starts_with("-a") || word.starts_with("-d"))) {
            words.insert(words.end(), {word.substr(0, 2), word.substr(2)});
        } else {
            words.push_back(word == "--allow" || word == "--driver-path" ? word.substr(1, 2)
                                                                         : word);
        }
    }
    return words;
}

Words choose_driver(const Words& options) {
    const char* plugin = std::getenv(plugin_variable);
    Words words = plugin != nullptr ? Words{"-d", plugin} : Words{};
    for (const std::string& word : separate_values(options)) {
        const std::string option = words.empty() ? "" : words.back();
        if (option == "-d" && word.find("librte_net_mlxq") != std::string::npos) {
            words.pop_back();
        } else {
            words.push_back(option == "-a" && plugin == nullptr ? for_stock(word) : word);
        }
    }
    return words;
}

}  // namespace

void report(const char* event, const std::string& details) {
    const char* path = std::getenv(events_variable);
    if (const int file = path != nullptr ? open(path, O_WRONLY | O_APPEND) : -1; file >= 0) {
        dprintf(file, "%s %s\n", event, details.c_str());
        close(file);
    }
}

void* find(void* scope, const char* name) {
    void* symbol = dlsym(scope, name);
    if (symbol == nullptr) {
        report(failed, std::string("it keeps ") + name +
                           " out of reach; link it to DPDK's shared libraries");
        _exit(EXIT_FAILURE);
    }
    return symbol;
}

}  // namespace mlxq::bench::meter

[[gnu::visibility("default")]] int rte_eal_init(int argc, char** argv) {
    using namespace mlxq::bench::meter;
    report(eal_called);
    char** const end = argv + argc;
    char** const own = std::find(argv + 1, end, std::string_view("--"));
    // EAL keeps pointers into its arguments.
    static Words options;
    static std::vector<char*> changed;
    options = choose_driver({argv + 1, own});
    changed = {argv[0]};
    for (std::string& option : options) {
        changed.push_back(option.data());
    }
    changed.insert(changed.end(), own, end);
    const int count = static_cast<int>(changed.size());
    changed.push_back(nullptr);

    // EAL says how many it has taken, and leaves the program's name just before the rest.
    const int taken = MLXQ_FIND(RTLD_NEXT, rte_eal_init)(count, changed.data());
    if (taken < 0) {
        return taken;
    }
    std::copy(&changed[taken], &changed[count], end - (count - taken));
    return argc - (count - taken);
}
