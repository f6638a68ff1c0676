// Owners of memory that every process of the application sees, and of EAL's locks on it.
#pragma once

#include <rte_malloc.h>

#include <memory>
#include <type_traits>

#include "error.h"

namespace mlxq {

struct EalFree {
    void operator()(void* memory) const { rte_free(memory); }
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

// Zeroed, and on another socket if that one has no room.
inline void* allocate_near(int socket, size_t size, size_t alignment) {
    void* memory = rte_zmalloc_socket("mlxq", size, alignment, socket);
    return memory != nullptr ? memory : rte_zmalloc("mlxq", size, alignment);
}

template <typename Object>
EalPointer<Object> make_in_eal(int socket, size_t count = 1) {
    static_assert(std::is_trivially_destructible_v<Object>);
    const size_t size = count * sizeof(Object);  // NOLINT(bugprone-sizeof-expression)
    auto* objects = static_cast<Object*>(allocate_near(socket, size, RTE_CACHE_LINE_SIZE));
    if (objects == nullptr) {
        throw Error(ENOMEM, "cannot allocate %zu bytes; give EAL more memory", size);
    }
    std::uninitialized_value_construct_n(objects, count);
    return EalPointer<Object>(objects);
}

}  // namespace mlxq
