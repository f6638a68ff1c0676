#include "info.h"

#include <arpa/inet.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <new>

namespace mlxq::fabric {
namespace {

constexpr uint64_t two_sided = FI_MSG | FI_TAGGED;
constexpr uint64_t kinds = two_sided | one_sided;
constexpr uint64_t reach = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr uint64_t send_caps = kinds | FI_SEND | FI_READ | FI_WRITE;
constexpr uint64_t receive_caps = kinds | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE |
                                  FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV;
constexpr uint64_t all_caps = send_caps | receive_caps | reach;

// Messages keep their order, and so do accesses, but either may overtake the other.
constexpr uint64_t access_order = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW |
                                  FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR |
                                  FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
                                  FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
constexpr uint64_t all_order = FI_ORDER_SAS | access_order;

constexpr uint32_t protocol = 0x806d'6c78;  // The top bit marks a provider's own.
constexpr size_t max_message_size = SSIZE_MAX;
// Queues grow as they must, so this is only what a program that asks for nothing is told.
constexpr size_t usual_queue_size = 1 << 16;
constexpr size_t max_objects = 1 << 16;
constexpr uint64_t any_tag_format = 0xaaaa'aaaa'aaaa'aaaa;

// Returns a part of the hints, or an empty one, which asks for nothing, if it was left out.
template <typename Part>
const Part& part(const Part* given) {
    static constexpr Part empty{};
    return given != nullptr ? *given : empty;
}

bool within(uint64_t asked, uint64_t offered) {
    return (asked & ~offered) == 0;
}

template <typename Value>
Value given_or(Value given, Value fallback) {
    return given != Value{} ? given : fallback;
}

const char* first_unmet(std::initializer_list<std::pair<const char*, bool>> hints) {
    for (const auto& [name, met] : hints) {
        if (!met) {
            return name;
        }
    }
    return nullptr;
}

const char* unmet(const fi_tx_attr& tx) {
    return first_unmet({{"tx_attr.caps", within(tx.caps, all_caps)},
                        {"tx_attr.op_flags", within(tx.op_flags, default_send_flags)},
                        {"tx_attr.msg_order", within(tx.msg_order, all_order)},
                        {"tx_attr.comp_order", tx.comp_order == 0},
                        {"tx_attr.inject_size", tx.inject_size <= msg::max_inject_size},
                        {"tx_attr.iov_limit", tx.iov_limit <= iov_limit},
                        {"tx_attr.rma_iov_limit", tx.rma_iov_limit <= 1}});
}

const char* unmet(const fi_rx_attr& rx) {
    return first_unmet({{"rx_attr.caps", within(rx.caps, all_caps)},
                        {"rx_attr.op_flags", within(rx.op_flags, default_receive_flags)},
                        {"rx_attr.msg_order", within(rx.msg_order, all_order)},
                        {"rx_attr.comp_order", rx.comp_order == 0},
                        {"rx_attr.iov_limit", rx.iov_limit <= iov_limit}});
}

const char* unmet(const fi_ep_attr& ep) {
    return first_unmet(
        {{"ep_attr.type", given_or(ep.type, FI_EP_RDM) == FI_EP_RDM},
         {"ep_attr.protocol", given_or(ep.protocol, protocol) == protocol},
         {"ep_attr.protocol_version", ep.protocol_version <= 1},
         {"ep_attr.max_msg_size", ep.max_msg_size <= max_message_size},
         {"ep_attr.max_order_*_size", std::max({ep.max_order_raw_size, ep.max_order_war_size,
                                                ep.max_order_waw_size}) <= msg::max_ordered_size},
         {"ep_attr.tx_ctx_cnt", ep.tx_ctx_cnt <= 1},
         {"ep_attr.rx_ctx_cnt", ep.rx_ctx_cnt <= 1},
         {"ep_attr.auth_key_size", ep.auth_key_size == 0}});
}

const char* unmet(const fi_domain_attr& domain) {
    return first_unmet({{"domain_attr.caps", within(domain.caps, reach)},
                        {"domain_attr.cq_data_size", domain.cq_data_size <= sizeof(uint64_t)},
                        {"domain_attr.cq_cnt", domain.cq_cnt <= max_objects},
                        {"domain_attr.max_ep_tx_ctx", domain.max_ep_tx_ctx <= 1},
                        {"domain_attr.max_ep_rx_ctx", domain.max_ep_rx_ctx <= 1},
                        {"domain_attr.max_ep_stx_ctx", domain.max_ep_stx_ctx == 0},
                        {"domain_attr.max_ep_srx_ctx", domain.max_ep_srx_ctx == 0},
                        {"domain_attr.cntr_cnt", domain.cntr_cnt <= max_objects},
                        {"domain_attr.mr_iov_limit", domain.mr_iov_limit <= iov_limit},
                        {"domain_attr.auth_key_size", domain.auth_key_size == 0}});
}

const char* unmet_in_general(const fi_info& hints, bool has_background_thread) {
    const char* fabric = part(hints.fabric_attr).name;
    const Names names(hints);
    return first_unmet(
        {{"caps", within(hints.caps, all_caps)},
         {"addr_format", hints.addr_format == FI_FORMAT_UNSPEC || names.are_sockets()},
         {"src_addr", names.source_in(hints).has_value()},
         {"dest_addr", hints.dest_addr == nullptr || hints.dest_addrlen == names.size()},
         {"fabric_attr.name", fabric == nullptr || strcasecmp(fabric, provider_name) == 0},
         {"domain_attr.data_progress",
          has_background_thread || part(hints.domain_attr).data_progress != FI_PROGRESS_AUTO}});
}

// What changes a call's meaning, such as FI_DIRECTED_RECV, is given only to those who ask.
uint64_t granted_caps(const fi_info& hints) {
    const uint64_t asked = hints.caps | part(hints.tx_attr).caps | part(hints.rx_attr).caps;
    return asked == 0 ? all_caps & ~FI_DIRECTED_RECV : with_directions(asked) | reach;
}

uint64_t order_for(uint64_t caps, uint64_t hint) {
    return (caps & one_sided) != 0 ? all_order : hint | FI_ORDER_SAS;
}

void fill(fi_tx_attr& tx, const fi_tx_attr& hint, uint64_t caps) {
    tx.caps = caps & send_caps;
    tx.op_flags =
        hint.op_flags | given_or<uint64_t>(hint.op_flags & completion_levels, FI_INJECT_COMPLETE);
    tx.msg_order = order_for(caps, hint.msg_order);
    tx.inject_size = msg::max_inject_size;
    tx.size = std::max(hint.size, usual_queue_size);
    tx.iov_limit = iov_limit;
    tx.rma_iov_limit = 1;
}

void fill(fi_rx_attr& rx, const fi_rx_attr& hint, uint64_t caps) {
    rx.caps = caps & receive_caps;
    rx.op_flags = hint.op_flags;
    rx.msg_order = order_for(caps, hint.msg_order);
    rx.size = std::max(hint.size, usual_queue_size);
    rx.iov_limit = iov_limit;
}

void fill(fi_ep_attr& ep, const fi_ep_attr& hint) {
    ep.type = FI_EP_RDM;
    ep.protocol = protocol;
    ep.protocol_version = 1;
    ep.max_msg_size = max_message_size;
    ep.max_order_raw_size = ep.max_order_war_size = ep.max_order_waw_size = msg::max_ordered_size;
    ep.mem_tag_format = given_or(hint.mem_tag_format, any_tag_format);
    ep.tx_ctx_cnt = ep.rx_ctx_cnt = 1;
}

void fill(fi_domain_attr& domain, const fi_domain_attr& hint, const Device& device) {
    domain.threading = given_or(hint.threading, FI_THREAD_SAFE);
    domain.control_progress = given_or(hint.control_progress, FI_PROGRESS_AUTO);
    domain.data_progress = given_or(hint.data_progress, FI_PROGRESS_MANUAL);
    domain.resource_mgmt = FI_RM_ENABLED;
    domain.av_type = given_or(hint.av_type, FI_AV_TABLE);
    domain.mr_key_size = domain.cq_data_size = sizeof(uint64_t);
    domain.cq_cnt = domain.cntr_cnt = domain.mr_cnt = max_objects;
    domain.ep_cnt = domain.tx_ctx_cnt = domain.rx_ctx_cnt = device.endpoints;
    domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = 1;
    domain.mr_iov_limit = iov_limit;
    domain.caps = reach;
    // No mode bit is needed: the program chooses keys, and peers name offsets.
    if (hint.mr_mode == basic_registration || hint.mr_mode == scalable_registration) {
        domain.mr_mode = hint.mr_mode;
    }
    set_counter_limits(domain);
}

// The copy is made with malloc, because fi_freeinfo calls free.
char* copy_of(const void* bytes, size_t size) {
    void* copy = std::malloc(size);
    if (copy == nullptr) {
        throw std::bad_alloc();
    }
    return static_cast<char*>(std::memcpy(copy, bytes, size));
}

}  // namespace

// MPICH asks for just what it is offered here, and without FI_DIRECTED_RECV it gives up tag bits to
// carry the source. Programs of the earlier APIs have never had it unasked, and may pass any
// source.
uint64_t caps_unasked(uint32_t api) {
    return api >= FI_VERSION(1, 18) ? all_caps : all_caps & ~FI_DIRECTED_RECV;
}

uint64_t with_directions(uint64_t caps) {
    constexpr uint64_t both_ways = FI_SEND | FI_RECV;
    constexpr uint64_t all_ways = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
    caps |= given_or(caps & kinds, (caps & all_ways) != 0 ? one_sided : two_sided);
    caps |= (caps & two_sided) != 0 ? given_or(caps & both_ways, both_ways) : 0;
    return caps | ((caps & one_sided) != 0 ? given_or(caps & all_ways, all_ways) : 0);
}

const char* unmet_hint(const fi_info& hints, bool has_background_thread) {
    for (const char* name :
         {unmet(part(hints.ep_attr)), unmet_in_general(hints, has_background_thread),
          unmet(part(hints.tx_attr)), unmet(part(hints.rx_attr)), unmet(part(hints.domain_attr))}) {
        if (name != nullptr) {
            return name;
        }
    }
    return nullptr;
}

fi_info* make_info(const fi_info& hints, const Device& device, uint16_t udp_port) {
    std::unique_ptr<fi_info, decltype(&fi_freeinfo)> info(fi_allocinfo(), fi_freeinfo);
    if (info == nullptr) {
        throw std::bad_alloc();
    }
    info->caps = granted_caps(hints);
    fill(*info->tx_attr, part(hints.tx_attr), info->caps);
    fill(*info->rx_attr, part(hints.rx_attr), info->caps);
    fill(*info->ep_attr, part(hints.ep_attr));
    fill(*info->domain_attr, part(hints.domain_attr), device);
    info->domain_attr->name = copy_of(device.name.c_str(), device.name.size() + 1);
    info->fabric_attr->name = copy_of(provider_name, std::strlen(provider_name) + 1);
    const Names names(hints);
    info->addr_format = names.are_sockets() ? FI_SOCKADDR_IN : FI_FORMAT_UNSPEC;
    sockaddr_in source{.sin_port = htons(udp_port)};
    inet_pton(AF_INET, device.ip.c_str(), &source.sin_addr);
    info->src_addr = copy_of(names.padded(names.of_socket(source)).data(), names.size());
    info->src_addrlen = names.size();
    if (hints.dest_addr != nullptr) {
        info->dest_addr = copy_of(hints.dest_addr, names.size());
        info->dest_addrlen = names.size();
    }
    return info.release();
}

}  // namespace mlxq::fabric
