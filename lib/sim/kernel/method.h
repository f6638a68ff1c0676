#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include <cstring>

#include "kernel/command.h"

namespace mlxq::sim {

// One ioctl on a uverbs descriptor: a method of an object, with its numbered attributes.
class Method {
public:
    explicit Method(ib_uverbs_ioctl_hdr& header)
        : header_(header), attributes_(header.attrs, header.num_attrs) {
        require(header.length == sizeof header + attributes_.size_bytes());
    }

    bool is(uint16_t object, uint16_t method) const {
        return header_.object_id == object && header_.method_id == method;
    }

    bool has(uint16_t id) const { return find(id) != nullptr; }
    size_t length(uint16_t id) const { return mandatory(id).len; }

    // Reads a constant, a handle or a file descriptor, which is stored in the attribute itself.
    uint64_t value(uint16_t id) const { return mandatory(id).data; }
    void set_value(uint16_t id, uint64_t value) const { mandatory(id).data = value; }

    // Input of up to eight bytes lies in the attribute, and longer input behind a pointer.
    Bytes input(uint16_t id) const {
        const ib_uverbs_attr* attribute = find(id);
        if (attribute == nullptr) {
            return {};
        }
        const auto* within = reinterpret_cast<const uint8_t*>(&attribute->data);
        const auto* behind = reinterpret_cast<const uint8_t*>(attribute->data);
        return {attribute->len <= sizeof attribute->data ? within : behind, attribute->len};
    }

    template <typename T>
    void respond(uint16_t id, const T& response) const {
        respond_with_bytes(id, bytes_of(response));
    }

    // Fills the program's buffer, if it gave one, as far as that goes.
    void respond_with_bytes(uint16_t id, Bytes response) const {
        if (ib_uverbs_attr* attribute = find(id)) {
            void* buffer = reinterpret_cast<void*>(attribute->data);
            std::memset(buffer, 0, attribute->len);
            std::memcpy(buffer, response.data(), std::min<size_t>(response.size(), attribute->len));
            attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
        }
    }

private:
    ib_uverbs_attr* find(uint16_t id) const {
        const auto found = std::ranges::find(attributes_, id, &ib_uverbs_attr::attr_id);
        return found != attributes_.end() ? &*found : nullptr;
    }

    ib_uverbs_attr& mandatory(uint16_t id) const {
        ib_uverbs_attr* attribute = find(id);
        require(attribute != nullptr);
        return *attribute;
    }

    const ib_uverbs_ioctl_hdr& header_;
    std::span<ib_uverbs_attr> attributes_;
};

}  // namespace mlxq::sim
