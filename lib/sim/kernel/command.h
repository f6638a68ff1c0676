#pragma once

#include <rdma/ib_user_verbs.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "bytes.h"

namespace mlxq::sim {

// Thrown to fail the intercepted system call with this errno.
struct Refusal {
    int error;
};

inline void require(bool condition, int error = EINVAL) {
    if (!condition) {
        throw Refusal{error};
    }
}

// Shorter structures come from older libraries, and their missing fields are zero.
template <typename T>
T load_prefix(Bytes bytes) {
    T value{};
    std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof value),
                reinterpret_cast<uint8_t*>(&value));
    return value;
}

struct CommandKind {
    uint32_t number;
    const char* name;

    // Whether it is a dealloc, dereg or destroy command.
    bool is_teardown() const { return name[0] == 'd' && name[1] == 'e'; }
};

// These exist only as ioctl methods. No write() can name them, as its number has eight bits.
enum MethodNumber : uint32_t {
    method_create_matcher = 0x100,
    method_destroy_matcher,
    method_create_counters,
    method_destroy_counters,
    method_read_counters,
};

// The commands that the model knows.
std::span<const CommandKind> command_kinds();
// Throws Refusal for an unknown command.
const CommandKind& command_kind(uint32_t number);

// One write to a uverbs descriptor. A request and its response each have a core part and a
// driver's part. Extended commands give both sizes; in plain ones the core structure's size says
// where the driver's begins.
class Command {
public:
    explicit Command(Bytes written);

    const CommandKind& kind() const { return *kind_; }
    bool extended() const { return extended_; }

    template <typename T>
    T request() {
        split_request(sizeof(T));
        return load_prefix<T>(core_);
    }

    // What follows the core structure: flow specs, or a table's entries.
    template <typename T>
    Bytes after() const {
        require(core_.size() >= sizeof(T), ENOSPC);
        return core_.subspan(sizeof(T));
    }

    Bytes driver_bytes() const { return driver_; }
    void set_driver_bytes(std::vector<uint8_t> response) { driver_response_ = std::move(response); }

    template <typename T>
    T driver_request() const {
        return load_prefix<T>(driver_);
    }

    template <typename T>
    void set_driver_response(const T& response) {
        driver_response_.assign(bytes_of(response).begin(), bytes_of(response).end());
    }

    template <typename T>
    void respond(T response) {
        if constexpr (requires { response.response_length; }) {
            response.response_length = std::min(sizeof response, core_room_);
        }
        write_response(bytes_of(response));
    }

    // Responds to a command that has both a plain and an extended form, in the form that was used.
    template <typename T>
    void respond_in_kind(const T& response) {
        extended_ ? respond(response) : respond(response.base);
    }

private:
    void split_request(size_t core_size);
    void write_response(Bytes core);

    const CommandKind* kind_;
    bool extended_;
    Bytes core_;
    Bytes driver_;
    uint8_t* response_ = nullptr;
    size_t core_room_ = 0;
    size_t driver_room_ = 0;
    std::vector<uint8_t> driver_response_;
};

}  // namespace mlxq::sim
