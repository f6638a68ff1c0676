// All that differs between libfabric's releases. One binary serves 1.17 to 2.x, whichever release
// it was built against: structures only grow at their ends, so the later fields are reached by
// offset, and only when the program or the library is known to have them.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>

#include <algorithm>
#include <cstring>

// Later releases give these two new symbol versions, which an earlier library lacks. At this
// version too, they allocate and free the running library's whole structures.
__asm__(".symver fi_dupinfo, fi_dupinfo@FABRIC_1.3");
__asm__(".symver fi_freeinfo, fi_freeinfo@FABRIC_1.3");

namespace mlxq::fabric {

// Before this version, memory registration and error entries had other rules.
constexpr uint32_t oldest_api = FI_VERSION(1, 5);

// FI_MR_BASIC and FI_MR_SCALABLE, whose names give a warning from 2.0 on. They are whole values of
// mr_mode, and not bits.
constexpr int basic_registration = 1;
constexpr int scalable_registration = 2;

// The core skips a provider that claims less than the program asks for.
inline uint32_t newest_api() {
    return std::min<uint32_t>(fi_version(), FI_VERSION(2, UINT16_MAX));
}

// Writes the 64-bit field that is `index` such fields after `last`, which ends the structure
// in 1.17.
template <typename Last>
void set_field_after(Last& last, size_t index, uint64_t value) {
    const size_t offset = ((sizeof last + sizeof value - 1) / sizeof value + index) * sizeof value;
    std::memcpy(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(&last) + offset), &value,
                sizeof value);
}

// The entry is the program's, so its size follows from the API that the program asked for.
inline void set_source(fi_cq_err_entry& entry, uint32_t api, fi_addr_t source) {
    if (api >= FI_VERSION(1, 20)) {
        set_field_after(entry.err_data_size, 0, source);  // src_addr
    }
}

// These attributes are the library's, so their size follows from its release.
inline void set_counter_limits(fi_domain_attr& domain) {
    if (fi_version() >= FI_VERSION(2, 5)) {
        set_field_after(domain.tclass, 2, UINT64_MAX);  // max_cntr_value
        set_field_after(domain.tclass, 3, UINT64_MAX);  // max_err_cntr_value
    }
}

}  // namespace mlxq::fabric
