#pragma once

#include <mlxq/msg.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

namespace mlxq::msg {

// Owns a file descriptor.
class Descriptor {
public:
    explicit Descriptor(int number = -1) : number_(number) {}
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor() {
        if (number_ >= 0) {
            close(number_);
        }
    }

    int get() const { return number_; }
    explicit operator bool() const { return number_ >= 0; }

private:
    int number_;
};

// Passes a system call's result on, or throws.
inline int checked(int result, const char* action) {
    if (result < 0) {
        throw Error(std::string("cannot ") + action + ": " + std::strerror(errno));
    }
    return result;
}

}  // namespace mlxq::msg
