#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

namespace mlxq::sim {

// Throws std::system_error for errno.
[[noreturn]] void throw_errno(const std::string& what);

// Owns a file descriptor. The model shares no code with the driver, so it does not use lib/host's.
class File {
public:
    // Takes the result of a system call, and throws if that failed.
    File(int descriptor, const std::string& what);
    File(File&& other) noexcept : descriptor_(other.release()) {}
    ~File();

    static File open(const std::string& path, int flags);

    int get() const { return descriptor_; }
    int release() { return std::exchange(descriptor_, -1); }
    File duplicate() const;
    size_t size() const;
    void resize(size_t size) const;
    // Takes the disk space now. Without that, a write to a mapping gets SIGBUS on a full disk.
    void allocate(size_t offset, size_t size) const;

private:
    int descriptor_;
};

// A shared, writable mapping of the start of a file.
class Mapping {
public:
    Mapping(const File& file, size_t size);
    Mapping(const Mapping&) = delete;
    ~Mapping();

    uint8_t* data() const { return data_; }
    size_t size() const { return size_; }
    uint8_t* release() { return std::exchange(data_, nullptr); }

private:
    uint8_t* data_ = nullptr;
    size_t size_;
};

}  // namespace mlxq::sim
