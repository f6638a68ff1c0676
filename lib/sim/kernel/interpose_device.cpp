// The uverbs descriptor, and the memory that the card has been given.
#include <sys/mman.h>

#include "kernel/interpose.h"

namespace mlxq::sim {
namespace {

// Before the pages go, since the card's thread may be using them.
void give_up(void* address, size_t length) {
    if (intercepting() && Machine::existing() != nullptr) {
        system_call([&](Machine::Access& machine) {
            machine->catch_up();
            machine->unmapped({reinterpret_cast<uintptr_t>(address), length});
            return 0;
        });
    }
}

[[gnu::destructor]] void finish_sending() {
    if (intercepting() && Machine::existing() != nullptr) {
        Machine::Access()->at_exit();
    }
}

}  // namespace

MLXQ_HOOK(ssize_t, write, int descriptor, const void* data, size_t size) {
    const Bytes written(static_cast<const uint8_t*>(data), size);
    if (is_ours(descriptor, Descriptor::device)) {
        return system_call([&](Machine::Access& machine) {
            machine->catch_up();
            machine->context(descriptor).execute(written);
            return static_cast<ssize_t>(size);
        });
    }
    const ssize_t taken = send_netlink(descriptor, written);
    return taken != 0 ? taken : MLXQ_REAL(write)(descriptor, data, size);
}

MLXQ_HOOK(int, close, int descriptor) {
    if (const Descriptor kind = kind_of(descriptor);
        kind != Descriptor::other && is_ours(descriptor, kind)) {
        system_call([&](Machine::Access& machine) {
            mark(descriptor, Descriptor::other);
            machine->closed(descriptor);
            return 0;
        });
    }
    return MLXQ_REAL(close)(descriptor);
}

MLXQ_HOOK(void*, mmap, void* address, size_t length, int protection, int flags, int descriptor,
          off_t offset) {
    if ((flags & MAP_ANONYMOUS) == 0 && is_ours(descriptor, Descriptor::device)) {
        offset = system_call([&](Machine::Access& machine) {
            return machine->context(descriptor).translate_mapping(offset, length, protection);
        });
        if (offset < 0) {
            return MAP_FAILED;
        }
    }
    if ((flags & MAP_FIXED) != 0) {
        give_up(address, length);
    }
    return MLXQ_REAL(mmap)(address, length, protection, flags, descriptor, offset);
}

MLXQ_HOOK(void*, mmap64, void* address, size_t length, int protection, int flags, int descriptor,
          off_t offset) {
    return hook_mmap(address, length, protection, flags, descriptor, offset);
}

MLXQ_HOOK(int, munmap, void* address, size_t length) {
    give_up(address, length);
    return MLXQ_REAL(munmap)(address, length);
}

}  // namespace mlxq::sim
