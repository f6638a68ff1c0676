#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace mlxq {

// A value with one writer at a time, which any thread or process may read.
template <typename Value>
class Shared {
public:
    Value get() const { return __atomic_load_n(&value_, __ATOMIC_RELAXED); }
    void set(Value value) { __atomic_store_n(&value_, value, __ATOMIC_RELAXED); }
    void add(Value amount) { set(get() + amount); }

private:
    Value value_{};
};

enum class Count {
    packets,
    bytes,
    doorbells,
    completions,  // CQEs that were read.
    errors,       // Rx: frames that the card could not deliver. Tx: packets that cannot be sent.
    lost,         // Packets that were in the ring when it was reset.
    resets,       // Of the queue, after an error CQE.
    no_mbuf,      // Rx only.
    filtered,     // Rx only: dropped by the VLAN filter.
    size,
};

template <typename Value>
struct Counts : std::array<Value, static_cast<size_t>(Count::size)> {
    Value& operator()(Count count) { return (*this)[static_cast<size_t>(count)]; }
    const Value& operator()(Count count) const { return (*this)[static_cast<size_t>(count)]; }
};

using Counters = Counts<Shared<uint64_t>>;
using Totals = Counts<uint64_t>;

}  // namespace mlxq
