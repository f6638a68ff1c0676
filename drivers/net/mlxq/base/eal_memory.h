// Owners of EAL's memory, which every process of the application sees, of EAL's locks on it, and of
// mapped pages.
#pragma once

#include <rte_malloc.h>
#include <sys/mman.h>

#include <memory>

#include "base/error.h"

namespace mlxq {

struct EalFree {
    template <typename Object>
    void operator()(Object* object) const {
        std::destroy_at(object);
        rte_free(object);
    }
};

template <typename Object>
using EalPointer = std::unique_ptr<Object, EalFree>;

template <void (*lock)(), void (*unlock)()>
struct EalLock {
    EalLock() { lock(); }
    ~EalLock() { unlock(); }
    EalLock(const EalLock&) = delete;
    EalLock& operator=(const EalLock&) = delete;
};

// The memory is zeroed. It comes from another socket if this one has no room.
inline void* allocate_near(int socket, size_t size, size_t alignment) {
    void* memory = rte_zmalloc_socket("mlxq", size, alignment, socket);
    return memory != nullptr ? memory : rte_zmalloc("mlxq", size, alignment);
}

// Only the first of several objects is ever destroyed, so an array must hold plain data.
template <typename Object>
EalPointer<Object> make_in_eal(int socket, size_t count = 1) {
    const size_t size = count * sizeof(Object);  // NOLINT(bugprone-sizeof-expression)
    auto* objects = static_cast<Object*>(allocate_near(socket, size, RTE_CACHE_LINE_SIZE));
    if (objects == nullptr) {
        throw Error(ENOMEM, "cannot allocate %zu bytes; give EAL more memory", size);
    }
    std::uninitialized_value_construct_n(objects, count);
    return EalPointer<Object>(objects);
}

// Takes what mmap has just returned, or throws its errno.
inline std::shared_ptr<uint8_t> own_pages(void* pages, size_t size, const char* what) {
    if (pages == MAP_FAILED) {
        throw Error(errno, "cannot map %s: %s", what, strerror(errno));
    }
    return {static_cast<uint8_t*>(pages), [size](uint8_t* start) { munmap(start, size); }};
}

}  // namespace mlxq
