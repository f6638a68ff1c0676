#include "atomics.h"

#include <atomic>
#include <mutex>

#include "buffers.h"

namespace mlxq::msg {
namespace {

// For elements that the CPU cannot change atomically. Several endpoints may expose one region.
std::mutex unaligned_elements;

// Integers wrap, so their arithmetic is unsigned. They are widened first, lest they become ints.
template <typename T>
using Arithmetic = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

// The bit operations, which only integers have.
template <typename T>
T combine_bits(Atomic::Op op, T element, T operand, T mask) {
    if constexpr (std::is_integral_v<T>) {
        return op == Atomic::Op::bit_or    ? element | operand
               : op == Atomic::Op::bit_and ? element & operand
               : op == Atomic::Op::bit_xor ? element ^ operand
                                           : (operand & mask) | (element & ~mask);
    }
    return element;
}

template <typename T>
T combine(Atomic::Op op, T element, T operand, T comparand) {
    using enum Atomic::Op;
    const auto swap_if = [&](bool holds) { return holds ? operand : element; };
    switch (op) {
    case min:
        return swap_if(operand < element);
    case max:
        return swap_if(operand > element);
    case sum:
        return Arithmetic<T>(element) + Arithmetic<T>(operand);
    case product:
        return Arithmetic<T>(element) * Arithmetic<T>(operand);
    case logical_or:
        return element != 0 || operand != 0;
    case logical_and:
        return element != 0 && operand != 0;
    case logical_xor:
        return (element != 0) != (operand != 0);
    case read:
        return element;
    case write:
        return operand;
    case swap_if_eq:
        return swap_if(comparand == element);
    case swap_if_ne:
        return swap_if(comparand != element);
    case swap_if_le:
        return swap_if(comparand <= element);
    case swap_if_lt:
        return swap_if(comparand < element);
    case swap_if_ge:
        return swap_if(comparand >= element);
    case swap_if_gt:
        return swap_if(comparand > element);
    default:
        return combine_bits(op, element, operand, comparand);
    }
}

// An operand that the operation lacks reads as 0.
template <typename T>
T operand_at(Bytes operands, size_t offset) {
    T value{};
    if (offset < operands.size()) {
        std::memcpy(&value, operands.data() + offset, sizeof value);
    }
    return value;
}

template <typename T>
bool has_same_bits(T one, T other) {
    using Bits = std::array<std::byte, sizeof(T)>;
    return std::bit_cast<Bits>(one) == std::bit_cast<Bits>(other);
}

// Each of these two returns the element as it was. One that keeps its value is not written: the
// memory may be read-only, or the program may be storing to it.
template <typename T>
T update_aligned(T& place, const auto& change) {
    const std::atomic_ref element(place);
    T old = element.load();
    while (!has_same_bits(old, change(old)) && !element.compare_exchange_weak(old, change(old))) {
    }
    return old;
}

template <typename T>
T update_unaligned(Buffers& memory, size_t offset, const auto& change) {
    const std::lock_guard lock(unaligned_elements);
    T old{};
    memory.read(offset, reinterpret_cast<std::byte*>(&old), sizeof old);
    if (const T changed = change(old); !has_same_bits(old, changed)) {
        memory.write(offset, std::as_bytes(std::span(&changed, 1)));
    }
    return old;
}

template <typename T>
void apply_to(Atomic::Op op, std::span<const iovec> parts, Bytes operands,
              std::span<std::byte> results) {
    Buffers memory;
    memory.assign(parts);
    size_t part_start = 0;
    for (size_t offset = 0; offset < results.size(); offset += sizeof(T)) {
        for (; offset - part_start >= parts[0].iov_len; parts = parts.subspan(1)) {
            part_start += parts[0].iov_len;
        }
        const auto change = [&](T element) {
            return combine(op, element, operand_at<T>(operands, offset),
                           operand_at<T>(operands, results.size() + offset));
        };
        const uintptr_t place =
            reinterpret_cast<uintptr_t>(parts[0].iov_base) + offset - part_start;
        const bool is_aligned =
            place % sizeof(T) == 0 && offset - part_start + sizeof(T) <= parts[0].iov_len;
        const T old = is_aligned ? update_aligned(*reinterpret_cast<T*>(place), change)
                                 : update_unaligned<T>(memory, offset, change);
        std::memcpy(results.data() + offset, &old, sizeof old);
    }
}

}  // namespace

void apply_atomic(Atomic atomic, std::span<const iovec> memory, Bytes operands,
                  std::span<std::byte> results) {
    constexpr std::array by_type{apply_to<int8_t>,   apply_to<uint8_t>,  apply_to<int16_t>,
                                 apply_to<uint16_t>, apply_to<int32_t>,  apply_to<uint32_t>,
                                 apply_to<int64_t>,  apply_to<uint64_t>, apply_to<float>,
                                 apply_to<double>};
    by_type[static_cast<size_t>(atomic.type)](atomic.op, memory, operands, results);
}

}  // namespace mlxq::msg
