#include "settings.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <iomanip>
#include <set>
#include <sstream>

#include "object.h"

namespace mlxq::fabric {
namespace {

using std::chrono::milliseconds;

constexpr const char* prefix = "FI_MLXQ_";
constexpr uint64_t day = 86'400'000;

struct Range {
    uint64_t least;
    uint64_t most;
};

// The one list of settings: `visit` gets each one's name, place, help and, for a number, range.
template <typename Visit>
void for_each_setting(Settings& settings, Visit visit) {
    msg::Settings& protocol = settings.protocol;
    visit("DEVICE", settings.device,
          "The ConnectX port, as an interface or a PCI address, with any devargs after a comma; or "
          "another DPDK port, by name. By default the first that has a link and an IPv4 address");
    visit("ADDRESS", settings.port.address, "The IPv4 address, if not that of the interface");
    visit("MTU", settings.port.mtu, "Size frames for this MTU; 0 takes the port's",
          Range{0, UINT16_MAX});
    visit("CRC", protocol.crc, "Protect each frame on the wire with a CRC32C");
    visit("TIMEOUT_MS", protocol.peer_timeout, "A peer that is silent for this long has failed",
          Range{16, day});
    visit("BACKGROUND_MS", protocol.background_interval,
          "How often a thread runs the protocol while the program computes; 0 for no thread",
          Range{0, 1000});
    visit("RENDEZVOUS_BYTES", protocol.packetized_limit, "Longer messages wait for their receive",
          Range{msg::max_inject_size, 1 << 20});
    visit("UNEXPECTED_BYTES", protocol.unexpected_bytes,
          "Payload that each peer may leave here unmatched", Range{0, 1 << 30});
    visit("UNEXPECTED_MESSAGES", protocol.unexpected_messages,
          "Messages that each peer may leave here unmatched", Range{1, 1 << 30});
    visit("FAST_PEERS", protocol.fast_peers, "Peers that get short headers and reserved buffers",
          Range{0, 255});
    visit("SPIN", settings.spin, "Idle polls before each further one yields the CPU",
          Range{0, UINT32_MAX});
    visit("HUGEPAGES", settings.hugepages, "Take EAL's memory from hugepages");
    visit("MEMORY_MB", settings.megabytes, "EAL's memory without hugepages", Range{16, 1 << 16});
    visit("EAL_ARGS", settings.eal_arguments,
          "More arguments for EAL, with double quotes around any that holds a space");
    visit("COUNTERS", settings.prints_counters, "Print an endpoint's counters when it closes");
}

uint64_t number_in(milliseconds time) {
    return time.count();
}

uint64_t number_in(uint64_t number) {
    return number;
}

struct Definer {
    template <typename Text>
    void operator()(const char* name, const Text& /*value*/, const char* help) const {
        fi_param_define(&provider, name, FI_PARAM_STRING, "%s", help);
    }

    void operator()(const char* name, bool value, const char* help) const {
        fi_param_define(&provider, name, FI_PARAM_BOOL, "%s (default: %s)", help,
                        value ? "yes" : "no");
    }

    template <typename Number>
    void operator()(const char* name, Number value, const char* help, Range /*range*/) const {
        fi_param_define(&provider, name, FI_PARAM_SIZE_T, "%s (default: %s)", help,
                        std::to_string(number_in(value)).c_str());
    }

    const fi_provider& provider;
};

// Each returns an empty string if the text is good, and otherwise describes what it expected.
std::string parse(const std::string& text, std::string& value) {
    value = text;
    return {};
}

std::string parse(const std::string& text, std::vector<std::string>& words) {
    std::istringstream stream(text);
    for (std::string word; stream >> std::ws && !stream.eof(); words.push_back(word)) {
        if (!(stream >> std::quoted(word))) {
            return "a closing quote";
        }
    }
    return {};
}

std::string parse(const std::string& text, bool& value) {
    const auto is = [&](const char* word) { return strcasecmp(text.c_str(), word) == 0; };
    value = std::ranges::any_of(std::array{"1", "yes", "on", "true"}, is);
    return value || std::ranges::any_of(std::array{"0", "no", "off", "false"}, is) ? ""
                                                                                   : "yes or no";
}

template <typename Number>
std::string parse(const std::string& text, Number& value, Range range) {
    const char* const last = text.data() + text.size();
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), last, number);
    if (error != std::errc() || end != last || number < range.least || number > range.most) {
        return fmt::format("a whole number from {} to {}", range.least, range.most);
    }
    value = static_cast<Number>(number);
    return {};
}

std::string trimmed(const char* value) {
    constexpr const char* blanks = " \t\r\n";
    std::string text = value != nullptr ? value : "";
    text.erase(text.find_last_not_of(blanks) + 1);
    return text.erase(0, text.find_first_not_of(blanks));
}

}  // namespace

void define_settings(const fi_provider& provider) {
    Settings defaults;
    for_each_setting(defaults, Definer{provider});
}

void warn_of_unknown_settings() {
    std::set<std::string> known;
    Settings unused;
    for_each_setting(unused, [&](const char* name, const auto&...) {
        known.insert(std::string(prefix) + name);
    });
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string variable(*entry, std::strcspn(*entry, "="));
        if (variable.starts_with(prefix) && !known.contains(variable)) {
            say(variable + " is no setting, and has no effect; fi_info -e lists them");
        }
    }
}

// This avoids fi_param_get, which reads "10s" as 10 and "fast" as 0.
Settings read_settings() {
    Settings settings;
    for_each_setting(settings, [](const char* name, auto& value, const char*, auto... range) {
        const std::string variable = std::string(prefix) + name;
        const std::string text = trimmed(std::getenv(variable.c_str()));
        const std::string wanted = text.empty() ? "" : parse(text, value, range...);
        if (!wanted.empty()) {
            throw Error(FI_EINVAL, fmt::format("{}={}: give {}", variable, text, wanted));
        }
    });
    if (const milliseconds half = settings.protocol.peer_timeout / 2;
        settings.protocol.background_interval > half) {
        throw Error(
            FI_EINVAL,
            fmt::format("FI_MLXQ_BACKGROUND_MS={}: give at most {}, half of FI_MLXQ_TIMEOUT_MS",
                        settings.protocol.background_interval.count(), half.count()));
    }
    if (const uint16_t mtu = settings.port.mtu; mtu != 0 && mtu < msg::min_mtu) {
        throw Error(FI_EINVAL, fmt::format("FI_MLXQ_MTU={}: give at least {}, or 0 for the port's",
                                           mtu, msg::min_mtu));
    }
    const std::string& address = settings.port.address;
    if (in_addr parsed{}; !address.empty() && inet_pton(AF_INET, address.c_str(), &parsed) != 1) {
        throw Error(
            FI_EINVAL,
            fmt::format("FI_MLXQ_ADDRESS={}: give an IPv4 address, such as 192.0.2.1", address));
    }
    return settings;
}

}  // namespace mlxq::fabric
