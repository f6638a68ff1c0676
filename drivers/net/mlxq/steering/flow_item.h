// What the parsers of rte_flow's items share.
#pragma once

#include <utility>

#include "backend/backend.h"

namespace mlxq {

[[noreturn]] inline void refuse(const rte_flow_item& item, const char* message,
                                int code = ENOTSUP) {
    throw FlowRefusal{code, RTE_FLOW_ERROR_TYPE_ITEM, &item, message};
}

// rte_flow.h hides its default masks from C++.
template <typename Item, size_t offset, size_t length>
constexpr auto mask_of = [] {
    std::array<uint8_t, sizeof(Item)> mask{};
    std::fill_n(mask.begin() + offset, length, 0xff);
    return mask;
}();

// An item's spec, last and mask, whose offsets are those of the header on the wire. Each field that
// a Match has is taken out, and then none may be left.
template <typename Item>
class ItemFields {
public:
    ItemFields(const rte_flow_item& item, const void* default_mask) : item_(item) {
        if (item.spec == nullptr) {
            if (item.mask != nullptr || item.last != nullptr) {
                refuse(item, "an item with a mask or a last needs a spec", EINVAL);
            }
            return;
        }
        const auto* spec = static_cast<const uint8_t*>(item.spec);
        const auto* last = static_cast<const uint8_t*>(item.last);
        mask_ = load<Bytes>(item.mask != nullptr ? item.mask : default_mask);
        for (size_t index = 0; index < sizeof(Item); ++index) {
            value_[index] = spec[index] & mask_[index];
            last_[index] = last != nullptr ? last[index] & mask_[index] : 0;
        }
    }

    template <typename Field>
    void take(size_t offset, Masked<Field>& field) {
        field = {load<Field>(&value_[offset]), load<Field>(&mask_[offset])};
        store(&mask_[offset], Field{});
    }

    template <typename Value>
    Masked<Value> take_bits(size_t offset, Value bits) {
        const Value mask = load<Value>(&mask_[offset]);
        store(&mask_[offset], static_cast<Value>(mask & ~bits));
        return {static_cast<Value>(load<Value>(&value_[offset]) & bits),
                static_cast<Value>(mask & bits)};
    }

    // The card knows only whether a packet is a fragment. `bits` are the offset and the flag for
    // more fragments. As for net/mlx5, 0 stands for whole packets, and the range of all other
    // values for fragments.
    Masked<uint8_t> take_fragment(size_t offset, rte_be16_t bits) {
        Masked<rte_be16_t> field;
        take(offset, field);
        const rte_be16_t last = load<rte_be16_t>(&last_[offset]) & bits;
        store(&value_[offset], rte_be16_t{});
        store(&last_[offset], rte_be16_t{});
        if (!field.is_used()) {
            return {};
        }
        const bool is_whole_packet = field.value == 0 && last == 0;
        const bool is_fragment = field.value == RTE_BE16(1) && last == bits;
        if ((field.mask & bits) != bits || !(is_whole_packet || is_fragment)) {
            refuse(item_,
                   "the card tells only fragments from whole packets; mask the whole offset and "
                   "the MF flag, and give 0 or the range from 1 to the mask");
        }
        return {is_fragment, 1};
    }

    void require_none_left(const char* message) const {
        if (last_ != Bytes{} && last_ != value_) {
            refuse(item_, "the card matches no ranges; use a mask");
        }
        if (mask_ != Bytes{}) {
            refuse(item_, message);
        }
    }

private:
    using Bytes = std::array<uint8_t, sizeof(Item)>;

    const rte_flow_item& item_;
    Bytes value_{};
    Bytes last_{};
    Bytes mask_{};
};

// The items that are still to be parsed, and the Match that those before them have made.
class Pattern {
public:
    Pattern(const rte_flow_item* items, const Backend& backend)
        : backend_(backend), next_(skip_void(items)) {}

    const rte_flow_item& next() const { return *next_; }
    bool is_next(rte_flow_item_type type) const { return next_->type == type; }
    bool is_ip_next() const {
        return is_next(RTE_FLOW_ITEM_TYPE_IPV4) || is_next(RTE_FLOW_ITEM_TYPE_IPV6);
    }
    const rte_flow_item& consume() { return *std::exchange(next_, skip_void(next_ + 1)); }

    // The item that was parsed last is the cause, as those before it have passed.
    void ask_backend(const rte_flow_item& item) const {
        if (const char* objection = backend_.objection_to(match)) {
            refuse(item, objection);
        }
    }

    // Records that `item` is the header after that layer's IP header.
    void set_transport(const rte_flow_item& item, Headers& layer, Transport transport) const {
        if (!layer.admits(transport)) {
            refuse(item, "the protocol before this item is another", EINVAL);
        }
        layer.set_transport(transport);
        ask_backend(item);
    }

    Match match;

private:
    static const rte_flow_item* skip_void(const rte_flow_item* item) {
        while (item->type == RTE_FLOW_ITEM_TYPE_VOID) {
            ++item;
        }
        return item;
    }

    const Backend& backend_;
    const rte_flow_item* next_;
};

// Takes as many items as belong to one layer, from eth to a transport.
void parse_headers(Pattern& pattern, Headers& layer);

}  // namespace mlxq
