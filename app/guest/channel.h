// What the host and the guest's agent say to each other, over a virtio serial port.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mlxq::guest {

enum class Kind : uint8_t {
    // From the host. It sends no more input until the last has been taken.
    input,        // With no data, the input has ended.
    signal,       // `number` is for COMMAND's process group.
    window_size,  // The data is a struct winsize.
    no_reader,    // The host's descriptor `number` is a broken pipe.
    // From the guest.
    started,
    alive,  // It comes every second.
    input_taken,
    output,   // For the descriptor `number`.
    ended,    // `number` is COMMAND's wait status.
    unbound,  // The card's driver has left.
};

struct Message {
    Kind kind;
    int number = 0;
    std::string data = {};
};

// The request is a file of words, each ended by a zero byte. These come first, then the arguments,
// and then the environment.
enum RequestWord : uint8_t {
    host_name,
    working_directory,
    file_mode_mask,
    terminals,      // Bit N is set if the descriptor N is to be a terminal.
    shares_output,  // 1 if stdout and stderr are one file, so that their order matters.
    argument_count,
    first_argument
};

constexpr size_t chunk_size = 32768;

class Channel {
public:
    explicit Channel(int descriptor) : descriptor_(descriptor) {}

    int descriptor() const { return descriptor_; }
    void send(const Message& message) const;
    // Reads what has come, which blocks if nothing has. Returns false once the other end has gone.
    bool fill();
    std::optional<Message> next();

private:
    int descriptor_;
    std::string unread_;
};

// Waits for room if need be. Returns false on an error.
bool write_all(int descriptor, std::string_view data);
// Returns nothing if no data has come yet, and an empty string at the end or on an error.
std::optional<std::string> read_chunk(int descriptor);

}  // namespace mlxq::guest
