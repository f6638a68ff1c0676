#include "guest/channel.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace mlxq::guest {
namespace {

struct Header {
    uint32_t kind;
    int32_t number;
    uint32_t size;
};

}  // namespace

void Channel::send(const Message& message) const {
    const Header header{static_cast<uint32_t>(message.kind), message.number,
                        static_cast<uint32_t>(message.data.size())};
    write_all(descriptor_,
              std::string(reinterpret_cast<const char*>(&header), sizeof header) + message.data);
}

bool Channel::fill() {
    const std::optional<std::string> chunk = read_chunk(descriptor_);
    unread_ += chunk.value_or("");
    return chunk != "";
}

std::optional<Message> Channel::next() {
    Header header{};
    std::memcpy(&header, unread_.data(), std::min(sizeof header, unread_.size()));
    if (unread_.size() < sizeof header + header.size) {
        return std::nullopt;
    }
    Message message{static_cast<Kind>(header.kind), header.number,
                    unread_.substr(sizeof header, header.size)};
    unread_.erase(0, sizeof header + header.size);
    return message;
}

bool write_all(int descriptor, std::string_view data) {
    while (!data.empty()) {
        if (const ssize_t size = write(descriptor, data.data(), data.size()); size >= 0) {
            data.remove_prefix(size);
        } else if (errno == EAGAIN) {
            pollfd room{descriptor, POLLOUT, 0};
            poll(&room, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

std::optional<std::string> read_chunk(int descriptor) {
    std::string chunk(chunk_size, '\0');
    const ssize_t size = read(descriptor, chunk.data(), chunk.size());
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) {
        return std::nullopt;
    }
    chunk.resize(std::max<ssize_t>(size, 0));
    return chunk;
}

}  // namespace mlxq::guest
