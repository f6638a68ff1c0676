// Carries frames through shared memory between endpoints on one port, as a card may not loop them
// back. Each endpoint listens on an abstract Unix socket that is named for its address. A sender
// connects, and is answered with the endpoint's rings. The socket then stays open only so that each
// side sees the other go, and nothing is left behind by a crash.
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
    unsigned capacity() const override { return UINT32_MAX; }

private:
    // The way to another endpoint.
    struct Channel {
        FileDescriptor socket;
        std::unique_ptr<SharedRings> rings = {};
        // Until the rings come, one control frame waits here: the greeting.
        std::vector<std::byte> first_frame = {};
    };

    Channel* channel_to(const Address& destination);
    std::byte* add(SharedRings& rings, Lane lane, size_t size);
    int watch(const FileDescriptor& socket) const;
    void unwatch(int socket) const;
    void complain();
    void tend_sockets();
    void accept_senders();
    bool take_rings(Channel& channel);

    const Address address_;
    FileDescriptor listener_;
    FileDescriptor events_;
    Time tend_at_;
    int last_complaint_ = 0;
    std::unordered_map<uint16_t, Channel> outgoing_;  // By the peer's control port.
    SharedRings* unpublished_ = nullptr;
    // This endpoint's own rings, which are made for the first sender.
    FileDescriptor file_;
    std::unique_ptr<SharedRings> rings_;
    // By the socket's number, which is also the sender's number as a writer, less one.
    std::unordered_map<int, FileDescriptor> senders_;
    // Takes, and so drops, frames for an endpoint that is not there.
    std::array<std::byte, max_frame_size> nowhere_;
};

}  // namespace mlxq::msg
