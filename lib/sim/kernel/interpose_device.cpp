// The uverbs descriptor, and the memory that the card has been given.
#include <sys/mman.h>

#include <cstdarg>

#include "kernel/doorbell_trap.h"
#include "kernel/interpose.h"

namespace mlxq::sim {
namespace {

bool has_machine() {
    return intercepting() && Machine::existing() != nullptr;
}

void forget(const Machine::Access& machine, void* address, size_t length) {
    const Range pages{reinterpret_cast<uintptr_t>(address),
                      round_up(length, Hardware::page_size())};
    machine->unmapped(pages);
    forget_trapped_pages(pages);
}

// This must run before the pages are unmapped, since the card's thread may be using them.
void give_up(void* address, size_t length) {
    if (has_machine()) {
        system_call([&](Machine::Access& machine) {
            machine->catch_up();
            forget(machine, address, length);
            return 0;
        });
    }
}

// A secondary process gets the descriptor over a socket, so it is not marked as the model's there.
// It is recognised by its file's name instead.
bool maps_registers(int descriptor, size_t length, int flags) {
    if ((flags & MAP_ANONYMOUS) != 0 || !intercepting()) {
        return false;
    }
    return is_ours(descriptor, DescriptorKind::device) ||
           (length == Hardware::page_size() && Context::is_register_file(descriptor));
}

[[gnu::destructor]] void finish_sending() {
    if (has_machine()) {
        Machine::Access()->at_exit();
    }
}

}  // namespace

int invoke_method(int device, unsigned long request, void* header) {
    return system_call([&](Machine::Access& machine) {
        require(request == RDMA_VERBS_IOCTL, ENOTTY);
        require(header != nullptr, EFAULT);
        machine->catch_up();
        machine->context(device).invoke(Method(*static_cast<ib_uverbs_ioctl_hdr*>(header)));
        return 0;
    });
}

MLXQ_HOOK(ssize_t, write, int descriptor, const void* data, size_t size) {
    const Bytes written(static_cast<const uint8_t*>(data), size);
    if (is_ours(descriptor, DescriptorKind::device)) {
        return system_call([&](Machine::Access& machine) {
            machine->catch_up();
            machine->context(descriptor).execute(written);
            return static_cast<ssize_t>(size);
        });
    }
    const ssize_t taken = send_netlink(descriptor, written);
    return taken != 0 ? taken : MLXQ_REAL(write)(descriptor, data, size);
}

MLXQ_HOOK(ssize_t, read, int descriptor, void* data, size_t room) {
    const ssize_t size = MLXQ_REAL(read)(descriptor, data, room);
    if (size == 0 && is_ours(descriptor, DescriptorKind::events)) {
        errno = EIO;  // The device has gone.
        return -1;
    }
    return size;
}

MLXQ_HOOK(int, dup, int descriptor) {
    const int copy = MLXQ_REAL(dup)(descriptor);
    if (copy >= 0 && is_ours(descriptor, DescriptorKind::device)) {
        const Machine::Access machine;
        machine->refer(copy, machine->context(descriptor));
    }
    return copy;
}

MLXQ_HOOK(int, close, int descriptor) {
    if (const DescriptorKind kind = kind_of(descriptor);
        kind != DescriptorKind::other && is_ours(descriptor, kind)) {
        return system_call([&](Machine::Access& machine) {
            mark(descriptor, DescriptorKind::other);
            MLXQ_REAL(close)(descriptor);
            machine->closed(descriptor);
            return 0;
        });
    }
    return MLXQ_REAL(close)(descriptor);
}

MLXQ_HOOK(void*, mmap, void* address, size_t length, int protection, int flags, int descriptor,
          off_t offset) {
    const bool registers = maps_registers(descriptor, length, flags);
    if (registers) {
        offset = system_call([&](Machine::Access&) {
            return Context::translate_mapping(descriptor, offset, length, protection);
        });
        if (offset < 0) {
            return MAP_FAILED;
        }
    }
    if ((flags & MAP_FIXED) != 0) {
        give_up(address, length);
    }
    void* const mapped = MLXQ_REAL(mmap)(address, length, protection, flags, descriptor, offset);
    if (registers && mapped != MAP_FAILED && (protection & PROT_WRITE) != 0 &&
        run().config.checks_doorbells && is_ours(descriptor, DescriptorKind::device)) {
        const Machine::Access machine;
        trap_writes_to(mapped);
    }
    return mapped;
}

MLXQ_HOOK(void*, mmap64, void* address, size_t length, int protection, int flags, int descriptor,
          off_t offset) {
    return hook_mmap(address, length, protection, flags, descriptor, offset);
}

MLXQ_HOOK(int, munmap, void* address, size_t length) {
    give_up(address, length);
    return MLXQ_REAL(munmap)(address, length);
}

// Pages that do not move stay valid in their MRs.
MLXQ_HOOK(void*, mremap, void* address, size_t length, size_t new_length, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void* const target = (flags & MREMAP_FIXED) != 0 ? va_arg(rest, void*) : nullptr;
    va_end(rest);
    if (!has_machine()) {
        return MLXQ_REAL(mremap)(address, length, new_length, flags, target);
    }
    const Machine::Access machine;
    machine->catch_up();
    void* const moved = MLXQ_REAL(mremap)(address, length, new_length, flags, target);
    const size_t kept = moved == address ? round_up(new_length, Hardware::page_size()) : 0;
    if (moved != MAP_FAILED && kept < length) {
        forget(machine, static_cast<uint8_t*>(address) + kept, length - kept);
    }
    if (moved == target) {
        forget(machine, target, new_length);
    }
    return moved;
}

MLXQ_HOOK(int, madvise, void* address, size_t length, int advice) {
    if (advice == MADV_DONTNEED || advice == MADV_REMOVE) {
        give_up(address, length);
    }
    return MLXQ_REAL(madvise)(address, length, advice);
}

}  // namespace mlxq::sim
