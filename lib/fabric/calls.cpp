// Turns each of libfabric's eighteen forms of send and receive into a Transfer.
#include "endpoint.h"

namespace mlxq::fabric {
namespace {

using Method = ssize_t (Endpoint::*)(const Transfer&);

template <Method method>
ssize_t post(fid_ep* endpoint, const Transfer& transfer) {
    return Function<ssize_t, fid_ep*, const Transfer&>(call<method>)(endpoint, transfer);
}

constexpr auto post_send = post<&Endpoint::send>;
constexpr auto post_inject = post<&Endpoint::inject>;
constexpr auto post_receive = post<&Endpoint::receive>;

template <Method method>
ssize_t post_plain(fid_ep* endpoint, const fi_msg* message, uint64_t flags) {
    return post<method>(endpoint, {.kind = FI_MSG,
                                   .buffers = {message->msg_iov, message->iov_count},
                                   .address = message->addr,
                                   .context = message->context,
                                   .data = data_if(flags, message->data),
                                   .flags = flags});
}

template <Method method>
ssize_t post_tagged(fid_ep* endpoint, const fi_msg_tagged* message, uint64_t flags) {
    return post<method>(endpoint, {.kind = FI_TAGGED,
                                   .buffers = {message->msg_iov, message->iov_count},
                                   .address = message->addr,
                                   .context = message->context,
                                   .tag = message->tag,
                                   .ignore = message->ignore,
                                   .data = data_if(flags, message->data),
                                   .flags = flags});
}

fi_ops_msg plain{
    .size = sizeof plain,
    .recv =
        [](fid_ep* ep, void* buffer, size_t size, void*, fi_addr_t from, void* context) {
            return post_receive(ep, {FI_MSG, one(buffer, size), from, context});
        },
    .recvv =
        [](fid_ep* ep, const iovec* list, void**, size_t count, fi_addr_t from, void* context) {
            return post_receive(ep, {FI_MSG, {list, count}, from, context});
        },
    .recvmsg = post_plain<&Endpoint::receive>,
    .send =
        [](fid_ep* ep, const void* buffer, size_t size, void*, fi_addr_t to, void* context) {
            return post_send(ep, {FI_MSG, one(buffer, size), to, context});
        },
    .sendv =
        [](fid_ep* ep, const iovec* list, void**, size_t count, fi_addr_t to, void* context) {
            return post_send(ep, {FI_MSG, {list, count}, to, context});
        },
    .sendmsg = post_plain<&Endpoint::send>,
    .inject =
        [](fid_ep* ep, const void* buffer, size_t size, fi_addr_t to) {
            return post_inject(ep, {FI_MSG, one(buffer, size), to});
        },
    .senddata =
        [](fid_ep* ep, const void* buffer, size_t size, void*, uint64_t data, fi_addr_t to,
           void* context) {
            return post_send(ep, {FI_MSG, one(buffer, size), to, context, 0, 0, data});
        },
    .injectdata =
        [](fid_ep* ep, const void* buffer, size_t size, uint64_t data, fi_addr_t to) {
            return post_inject(ep, {FI_MSG, one(buffer, size), to, nullptr, 0, 0, data});
        },
};

fi_ops_tagged tagged{
    .size = sizeof tagged,
    .recv =
        [](fid_ep* ep, void* buffer, size_t size, void*, fi_addr_t from, uint64_t tag,
           uint64_t ignore, void* context) {
            return post_receive(ep, {FI_TAGGED, one(buffer, size), from, context, tag, ignore});
        },
    .recvv =
        [](fid_ep* ep, const iovec* list, void**, size_t count, fi_addr_t from, uint64_t tag,
           uint64_t ignore, void* context) {
            return post_receive(ep, {FI_TAGGED, {list, count}, from, context, tag, ignore});
        },
    .recvmsg = post_tagged<&Endpoint::receive>,
    .send =
        [](fid_ep* ep, const void* buffer, size_t size, void*, fi_addr_t to, uint64_t tag,
           void* context) {
            return post_send(ep, {FI_TAGGED, one(buffer, size), to, context, tag});
        },
    .sendv =
        [](fid_ep* ep, const iovec* list, void**, size_t count, fi_addr_t to, uint64_t tag,
           void* context) {
            return post_send(ep, {FI_TAGGED, {list, count}, to, context, tag});
        },
    .sendmsg = post_tagged<&Endpoint::send>,
    .inject =
        [](fid_ep* ep, const void* buffer, size_t size, fi_addr_t to, uint64_t tag) {
            return post_inject(ep, {FI_TAGGED, one(buffer, size), to, nullptr, tag});
        },
    .senddata =
        [](fid_ep* ep, const void* buffer, size_t size, void*, uint64_t data, fi_addr_t to,
           uint64_t tag, void* context) {
            return post_send(ep, {FI_TAGGED, one(buffer, size), to, context, tag, 0, data});
        },
    .injectdata =
        [](fid_ep* ep, const void* buffer, size_t size, uint64_t data, fi_addr_t to, uint64_t tag) {
            return post_inject(ep, {FI_TAGGED, one(buffer, size), to, nullptr, tag, 0, data});
        },
};

}  // namespace

void install_transfer_calls(fid_ep& endpoint) {
    endpoint.msg = &plain;
    endpoint.tagged = &tagged;
}

}  // namespace mlxq::fabric
