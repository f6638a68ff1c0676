#include "file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

namespace mlxq::sim {

void throw_errno(const std::string& what) {
    throw std::system_error(errno, std::generic_category(), what);
}

File::File(int descriptor, const std::string& what) : descriptor_(descriptor) {
    if (descriptor < 0) {
        throw_errno(what);
    }
}

File::~File() {
    if (descriptor_ >= 0) {
        close(descriptor_);
    }
}

File File::open(const std::string& path, int flags) {
    return {::open(path.c_str(), flags | O_CLOEXEC, 0666), path};
}

File File::duplicate() const {
    return {fcntl(descriptor_, F_DUPFD_CLOEXEC, 0), "dup"};
}

size_t File::size() const {
    struct stat status {};
    if (fstat(descriptor_, &status) != 0) {
        throw_errno("fstat");
    }
    return status.st_size;
}

void File::resize(size_t size) const {
    if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0) {
        throw_errno("ftruncate");
    }
}

void File::allocate(size_t offset, size_t size) const {
    errno = posix_fallocate(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(size));
    if (errno != 0) {
        throw_errno("fallocate");
    }
}

Mapping::Mapping(const File& file, size_t size) : size_(size) {
    if (size == 0) {
        return;
    }
    void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (address == MAP_FAILED) {
        throw_errno("mmap");
    }
    data_ = static_cast<uint8_t*>(address);
}

Mapping::~Mapping() {
    if (data_ != nullptr) {
        munmap(data_, size_);
    }
}

}  // namespace mlxq::sim
