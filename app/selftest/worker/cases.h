#pragma once

#include <dlfcn.h>

#include "rig.h"

namespace mlxq::selftest {

struct Case {
    std::string_view name;
    std::string_view summary;
    void (*run)(Rig&);
};

using Cases = std::vector<Case>;

Cases frame_cases();
Cases offload_cases();
Cases steering_cases();
Cases control_cases();
Cases error_cases();
Cases load_cases();

// A function of the libibverbs that a driver has loaded.
inline void* verbs_function(const char* name) {
    return dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
}

// Makes an RSS key whose bytes all differ, so that a key in the wrong byte order gives other
// hashes.
constexpr RssKey make_key(uint8_t seed) {
    RssKey key{};
    for (uint8_t& byte : key) {
        byte = seed = seed * 29 + 71;
    }
    return key;
}

}  // namespace mlxq::selftest
