#include "wire/spool.h"

#include <sys/uio.h>

namespace mlxq::sim {
namespace {

struct Header {
    uint64_t nanoseconds;
    uint32_t length;
    uint16_t port;
    uint16_t direction;
};
static_assert(sizeof(Header) == SpoolRecord::header_size);

}  // namespace

bool append_record(int spool, const SpoolRecord& record) {
    const Bytes frame = record.frame;
    Header header{record.nanoseconds, static_cast<uint32_t>(frame.size()),
                  static_cast<uint16_t>(record.port), static_cast<uint16_t>(record.direction)};
    const std::array<iovec, 2> parts{
        {{&header, sizeof header}, {const_cast<uint8_t*>(frame.data()), frame.size()}}};
    errno = ENOSPC;  // A short write sets none.
    return writev(spool, parts.data(), parts.size()) == static_cast<ssize_t>(record.size());
}

std::optional<SpoolRecord> first_record(Bytes spool) {
    if (spool.size() < sizeof(Header)) {
        return std::nullopt;
    }
    const auto header = load<Header>(spool.data());
    if (header.length > spool.size() - sizeof header) {
        return std::nullopt;
    }
    return SpoolRecord{header.nanoseconds, spool.subspan(sizeof header, header.length), header.port,
                       static_cast<Direction>(header.direction)};
}

}  // namespace mlxq::sim
