#include "guest/proxy.h"

#include <poll.h>
#include <sys/socket.h>

#include "guest/channel.h"

namespace mlxq::guest {
namespace {

// QEMU 7.2's messages (MPQemuMsg in include/hw/remote/mpqemu-link.h), in the host's byte order. The
// guest waits for a reply to all but the two that carry file descriptors, which are not needed
// here.
enum class Request : uint8_t {
    memory_map,
    reply,
    config_write,
    config_read,
    bar_write,
    bar_read,
    interrupt_descriptors,
    reset
};

struct Header {
    Request request;
    std::array<uint8_t, 7> padding;
    uint64_t size;
};

struct ConfigAccess {
    uint32_t offset;
    uint32_t value;
    uint32_t size;
};

struct BarAccess {
    uint64_t address;
    uint64_t value;
    uint32_t size;
};

struct Reply {
    Header header{Request::reply, {}, sizeof(uint64_t)};
    uint64_t value = 0;
};

// Posting to an RQ rings no doorbell, and some wires have no descriptor, so an idle card polls.
constexpr int idle_ms = 1;

bool receive(int socket, void* to, size_t size) {
    return size == 0 || recv(socket, to, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

}  // namespace

Proxy::Proxy(const std::string& directory, std::span<uint8_t> ram,
             std::vector<FileDescriptor> functions, FileDescriptor qtest)
    : functions_(std::move(functions)),
      qtest_(std::move(qtest)),
      adapter_(directory, ram,
               [this](uint64_t address, uint32_t data) {
                   write_all(qtest_.get(), fmt::format("writel {:#x} {:#x}\n", address, data));
               }),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Proxy::run(const std::stop_token& stop) {
    std::vector<pollfd> waits;
    for (const FileDescriptor& function : functions_) {
        waits.push_back({function.get(), POLLIN, 0});
    }
    waits.push_back({qtest_.get(), POLLIN, 0});
    for (bool busy = false; !stop.stop_requested(); busy = adapter_.work() != 0) {
        poll(waits.data(), waits.size(), busy ? 0 : idle_ms);
        for (unsigned port = 0; port < functions_.size(); ++port) {
            if (waits[port].revents != 0 && !serve(port)) {
                return;
            }
        }
        if (waits.back().revents != 0) {
            read_chunk(qtest_.get());  // QEMU answers each line with "OK".
        }
        if (faults_started_) {
            adapter_.start_faults();
        }
    }
}

bool Proxy::serve(unsigned port) {
    const int socket = functions_[port].get();
    Header header{};
    std::array<uint8_t, 256> body{};
    if (!receive(socket, &header, sizeof header) || header.size > body.size() ||
        !receive(socket, body.data(), header.size)) {
        return false;
    }
    sim::firmware::Function& function = adapter_.function(port);
    const auto config = sim::load<ConfigAccess>(body.data());
    const auto bar = sim::load<BarAccess>(body.data());
    const uint64_t offset = bar.address % sim::firmware::bar_size;
    Reply reply;
    switch (header.request) {
    case Request::config_write:
        function.config.write(config.offset, config.size, config.value);
        break;
    case Request::config_read:
        reply.value = function.config.read(config.offset, config.size);
        break;
    case Request::bar_write:
        function.write_bar(offset, bar.size, bar.value);
        break;
    case Request::bar_read:
        reply.value = function.read_bar(offset, bar.size);
        break;
    case Request::reset:
        break;
    default:
        return true;
    }
    return send(socket, &reply, sizeof reply, MSG_NOSIGNAL) == sizeof reply;
}

}  // namespace mlxq::guest
