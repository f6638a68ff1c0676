#include "devargs.h"

#include <rte_kvargs.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/limits.h"

namespace mlxq {
namespace {

struct Number {
    std::string_view key;
    unsigned Devargs::*field;
    unsigned most;
};

constexpr std::array numbers{
    Number{"mprq_en", &Devargs::mprq_en, UINT32_MAX},
    Number{"mprq_log_stride_num", &Devargs::mprq_log_stride_num, UINT32_MAX},
    Number{"mprq_log_stride_size", &Devargs::mprq_log_stride_size, UINT32_MAX},
    Number{"mprq_max_memcpy_len", &Devargs::mprq_max_memcpy_len, UINT32_MAX},
    Number{"rxqs_min_mprq", &Devargs::rxqs_min_mprq, UINT32_MAX},
    Number{"rxq_cqe_comp_en", &Devargs::rxq_cqe_comp_en, 4},
    Number{"rxq_pkt_pad_en", &Devargs::rxq_pkt_pad_en, 1},
    Number{"rx_vec_en", &Devargs::rx_vec_en, 1},
    Number{"txq_mpw_en", &Devargs::txq_mpw_en, 1},
    Number{"txq_inline_min", &Devargs::txq_inline_min, max_tso_header},
    Number{"txq_inline_max", &Devargs::txq_inline_max, UINT16_MAX},
    Number{"txq_inline", &Devargs::txq_inline_max, UINT16_MAX},
    Number{"txq_inline_mpw", &Devargs::txq_inline_mpw, UINT16_MAX},
    Number{"txq_max_inline_len", &Devargs::txq_inline_mpw, UINT16_MAX},
    Number{"txqs_min_inline", &Devargs::txqs_min_inline, UINT16_MAX},
    Number{"vf_nl_en", &Devargs::vf_nl_en, 1},
};

// The stock drivers' keys for what mlxq lacks or decides by itself.
constexpr std::string_view without_effect =
    " allow_duplicate_pattern cnt_svc_cycle_time decap_en delay_drop dv_esw_en dv_flow_en"
    " dv_xmeta_en fdb_def_rule_en hp_buf_log_sz l3_vxlan_en lacp_by_user lro_timeout_usec"
    " max_dump_files_num mr_ext_memseg_en mr_mempool_reg_en probe_opt_en reclaim_mem_mode"
    " repr_matching_en service_core sq_db_nc svc_cycle_time sys_mem_en tx_db_nc tx_pp tx_skew"
    " tx_vec_en txq_mem_algn txq_mpw_hdr_dseg_en txqs_max_vec ";

std::string trimmed(std::string_view text) {
    constexpr std::string_view blanks = " \t\r\n";
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(blanks)));
    return std::string(text.substr(0, text.find_last_not_of(blanks) + 1));
}

std::string lower_case(std::string text) {
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
    return text;
}

struct Pair {
    std::string key;
    std::string value;
};

std::vector<Pair> split(const std::string& text) {
    const std::unique_ptr<rte_kvargs, decltype(&rte_kvargs_free)> list(
        rte_kvargs_parse(text.c_str(), nullptr), rte_kvargs_free);
    if (!list) {
        throw Error(EINVAL, "cannot read the devargs '%.100s'; give up to %d, as key=value,...",
                    text.c_str(), RTE_KVARGS_MAX);
    }
    std::vector<Pair> pairs;
    for (const rte_kvargs_pair& pair : std::span(list->pairs, list->count)) {
        Pair clean{lower_case(trimmed(pair.key != nullptr ? pair.key : "")),
                   trimmed(pair.value != nullptr ? pair.value : "")};
        if (!clean.key.empty() || !clean.value.empty()) {
            pairs.push_back(std::move(clean));
        }
    }
    return pairs;
}

// A number too large to hold reads as the largest.
std::optional<uint64_t> to_number(const std::string& text) {
    const bool hex = lower_case(text).starts_with("0x");
    const char* end = text.data() + text.size();
    uint64_t value = UINT64_MAX;
    const auto [rest, error] =
        std::from_chars(text.data() + (hex ? 2 : 0), end, value, hex ? 16 : 10);
    return error == std::errc::invalid_argument || rest != end ? std::nullopt
                                                               : std::optional(value);
}

unsigned number_in(const Pair& pair, unsigned least, unsigned most) {
    const std::optional<uint64_t> value = to_number(pair.value);
    if (!value || *value < least || *value > most) {
        throw Error(EINVAL, "%s=%.40s is not valid; give a number from %u to %u", pair.key.c_str(),
                    pair.value.c_str(), least, most);
    }
    return *value;
}

Path path_in(const Pair& pair) {
    const std::string name = lower_case(pair.value);
    if (name != "auto" && name != "direct" && name != "verbs") {
        throw Error(EINVAL, "path=%.40s is not valid; give auto, direct or verbs",
                    pair.value.c_str());
    }
    return name == "verbs" ? Path::verbs : Path::direct;
}

bool asks_for_stock_name(const Pair& pair) {
    const std::string name = lower_case(pair.value);
    if (name != "mlxq" && name != "stock") {
        throw Error(EINVAL, "driver_name=%.40s is not valid; give mlxq or stock",
                    pair.value.c_str());
    }
    return name == "stock";
}

void apply(const Pair& pair, Devargs& devargs) {
    constexpr unsigned max_poll_batch = 256;
    const std::string& key = pair.key;
    if (key == "iface") {
        devargs.interface = pair.value;
    } else if (key == "port") {
        devargs.ports.insert(number_in(pair, 0, 1));
    } else if (key == "path") {
        devargs.path = path_in(pair);
    } else if (key == "driver_name") {
        devargs.has_stock_name = asks_for_stock_name(pair);
    } else if (key == "poll_batch" && to_number(pair.value) > max_poll_batch) {
        devargs.notes.emplace_back("poll_batch is clamped to 256");
    } else if (key == "poll_batch") {
        devargs.poll_batch = number_in(pair, 1, max_poll_batch);
    } else if (key == "tx_signal") {
        devargs.tx_signal = number_in(pair, 0, UINT32_MAX);
    } else if (const auto* number = std::ranges::find(numbers, key, &Number::key);
               number != numbers.end()) {
        devargs.*number->field = number_in(pair, 0, number->most);
    } else if (key.find(' ') == key.npos && without_effect.find(' ' + key + ' ') != key.npos) {
        devargs.notes.push_back(key + " has no effect in mlxq");
    } else if (key != "class" && key != "driver") {
        throw Error(EINVAL,
                    "unknown devarg '%.40s'; mlxq takes path, poll_batch, tx_signal, iface, port, "
                    "driver_name and the keys of net/mlx5",
                    key.c_str());
    }
}

void apply_all(const std::string& text, Devargs& devargs) {
    std::map<std::string, std::string> seen;
    for (const Pair& pair : split(text)) {
        const std::string& earlier = seen.emplace(pair.key, pair.value).first->second;
        if (earlier != pair.value && pair.key != "port") {
            throw Error(EINVAL, "%.40s is given as both '%.40s' and '%.40s'; keep one",
                        pair.key.c_str(), earlier.c_str(), pair.value.c_str());
        }
        apply(pair, devargs);
    }
}

Devargs defaults_in_environment() {
    const char* variable = getenv("MLXQ_DEVARGS");
    const std::string text = variable != nullptr ? variable : "";
    Devargs defaults;
    try {
        const std::string key = interface_in(text) ? "iface" : key_for_stock_driver(text);
        if (!key.empty()) {
            throw Error(EINVAL, "%s cannot be a default; give it with its device", key.c_str());
        }
        apply_all(text, defaults);
    } catch (const Error& error) {
        throw Error(error.code(), "in MLXQ_DEVARGS: %s", error.what());
    }
    return defaults;
}

}  // namespace

std::string key_for_stock_driver(const std::string& text) {
    for (const auto& [key, value] : split(text)) {
        if (key == "representor" || key == "cmd_fd" || key == "pd_handle" ||
            (key == "class" && lower_case(value) != "eth" && lower_case(value) != "net")) {
            return key;
        }
    }
    return {};
}

std::optional<std::string> interface_in(const std::string& text) {
    const std::vector<Pair> pairs = split(text);
    const auto pair = std::ranges::find(pairs, "iface", &Pair::key);
    return pair != pairs.end() ? std::optional(pair->value) : std::nullopt;
}

Devargs parse_devargs(const std::string& text) {
    Devargs devargs = defaults_in_environment();
    std::set<unsigned> default_ports = std::exchange(devargs.ports, {});
    apply_all(text, devargs);
    if (devargs.ports.empty() && devargs.interface.empty()) {
        devargs.ports = std::move(default_ports);
    }
    if (devargs.mprq_en == 0 && (devargs.mprq_log_stride_num | devargs.mprq_log_stride_size) != 0) {
        devargs.notes.emplace_back("the shape of strides has no effect without mprq_en=1");
    }
    if (devargs.rxq_cqe_comp_en > 1) {
        devargs.notes.emplace_back("rxq_cqe_comp_en picks a format; mlxq always uses format 1");
    }
    return devargs;
}

}  // namespace mlxq
