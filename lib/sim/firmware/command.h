// A firmware command. Its fields are named as in the kernel's mlx5_ifc.h, and every command starts:
//
//   input    | opcode | uid |  | op_mod |
//   output   | status       | syndrome  |
#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "bit_field.h"

namespace mlxq::sim::firmware {

enum class Status : uint8_t {
    bad_opcode = 0x2,
    bad_parameter = 0x3,
    bad_system_state = 0x4,
    bad_resource = 0x5,
    limit_exceeded = 0x8,
    bad_resource_state = 0x9,
    bad_input_length = 0x50,
    bad_output_length = 0x51,
};

// Thrown to fail a command.
struct Refusal {
    Status status;
    std::string reason;
};

template <typename... Args>
void refuse_unless(bool holds, Status status, fmt::format_string<Args...> format, Args&&... args) {
    if (!holds) {
        throw Refusal{status, fmt::format(format, std::forward<Args>(args)...)};
    }
}

// For what a real card may do, but the model does not.
inline void require_modelled(bool holds, const char* what) {
    refuse_unless(holds, Status::bad_parameter, "the model has no {}", what);
}

// Most commands name their object here, and most that make one return its number here.
constexpr BitField object_number{0x48, 24};

class Command {
public:
    Command(std::vector<uint8_t> input, size_t output_size)
        : input_(std::move(input)), output_(output_size) {}

    uint16_t opcode() const { return get({0x0, 16}); }
    uint16_t uid() const { return get({0x10, 16}); }
    uint16_t op_mod() const { return get({0x30, 16}); }

    uint64_t get(BitField field) const {
        bytes(field.end_byte() * 8, 0);
        return field.get(input_.data());
    }
    bool has(BitField flag) const { return get(flag) != 0; }

    Bytes bytes(size_t bit, size_t size) const {
        refuse_unless(bit / 8 + size <= input_.size(), Status::bad_input_length,
                      "its input has only {} bytes", input_.size());
        return Bytes(input_).subspan(bit / 8, size);
    }

    void set(BitField field, uint64_t value) {
        room(field.end_byte() * 8, 0);
        field.set(output_.data(), value);
    }
    void copy(size_t bit, Bytes content) {
        std::memcpy(room(bit, content.size()), content.data(), content.size());
    }

    Bytes output() const { return output_; }

private:
    uint8_t* room(size_t bit, size_t size) {
        refuse_unless(bit / 8 + size <= output_.size(), Status::bad_output_length,
                      "its output has only {} bytes", output_.size());
        return output_.data() + bit / 8;
    }

    std::vector<uint8_t> input_;
    std::vector<uint8_t> output_;
};

}  // namespace mlxq::sim::firmware
