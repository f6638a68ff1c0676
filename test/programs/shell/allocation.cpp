// The program's symbols come before every library's, so the plugin calls these.
#include "allocation.h"

#include <dlfcn.h>
#include <rte_malloc.h>

#include <atomic>
#include <cstring>
#include <new>

namespace {

std::atomic<long> countdown;

bool must_fail(const void* caller) {
    Dl_info place{};
    return countdown > 0 && dladdr(caller, &place) != 0 &&
           std::strstr(place.dli_fname, "librte_net_mlxq") != nullptr && --countdown == 0;
}

template <typename Function>
Function* original(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

bool shell::fail_allocation(long nth) {
    return countdown.exchange(nth) > 0;
}

#define FAIL_OR_CALL(function, ...)                                    \
    static auto* const real = original<decltype(function)>(#function); \
    return must_fail(__builtin_return_address(0)) ? nullptr : real(__VA_ARGS__)

void* rte_malloc_socket(const char* type, size_t size, unsigned align, int socket) {
    FAIL_OR_CALL(rte_malloc_socket, type, size, align, socket);
}

void* rte_zmalloc_socket(const char* type, size_t size, unsigned align, int socket) {
    FAIL_OR_CALL(rte_zmalloc_socket, type, size, align, socket);
}

void* rte_zmalloc(const char* type, size_t size, unsigned align) {
    FAIL_OR_CALL(rte_zmalloc, type, size, align);
}

// It hands on to the library's, so the library's operator delete still matches.
void* operator new(size_t size) {
    static auto* const real = original<void*(size_t)>("_Znwm");
    if (must_fail(__builtin_return_address(0))) {
        throw std::bad_alloc();
    }
    return real(size);
}
