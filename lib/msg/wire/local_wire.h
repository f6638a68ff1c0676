// Carries frames through shared memory between endpoints on one port, as a card may not loop them
// back. Each endpoint listens on an abstract Unix socket that is named for its address. A sender
// connects and passes its rings. The socket then stays open only so that each side sees the other
// go, and nothing is left behind by a crash.
#pragma once

#include <unordered_map>
#include <vector>

#include "protocol/frame.h"
#include "shared_rings.h"

namespace mlxq::msg {

class LocalWire final : public Wire {
public:
    explicit LocalWire(const Address& address);

    std::byte* add(const Address& destination, Lane lane, size_t size) override;
    void flush() override;
    unsigned poll(Lane lane, FrameSink& sink, Time now) override;
    // A full ring refuses a frame, and does not lose it.
    unsigned bulk_capacity() const override { return UINT32_MAX; }

private:
    struct Channel {
        FileDescriptor socket;
        std::unique_ptr<SharedRings> rings = {};
        Address peer = {};
    };

    SharedRings* rings_to(const Address& destination);
    int watch(const FileDescriptor& socket) const;
    void unwatch(int socket) const;
    void complain();
    void tend_sockets();
    void on_readable(Channel& incoming) const;

    const Address address_;
    FileDescriptor listener_;
    FileDescriptor events_;
    Time tend_at_;
    int last_complaint_ = 0;
    std::unordered_map<uint16_t, Channel> outgoing_;  // By the peer's control port.
    std::vector<Channel> incoming_;
    std::vector<SharedRings*> unpublished_;
    // Takes, and so drops, frames for an endpoint that is not there.
    std::array<std::byte, max_frame_size> nowhere_;
};

}  // namespace mlxq::msg
