#include "wire/spool.h"

#include <sys/uio.h>

namespace mlxq::sim {
namespace {

struct Header {
    uint64_t microseconds;
    uint64_t length;
};

}  // namespace

bool append_record(int spool, uint64_t microseconds, Bytes frame) {
    Header header{microseconds, frame.size()};
    const std::array<iovec, 2> parts{
        {{&header, sizeof header}, {const_cast<uint8_t*>(frame.data()), frame.size()}}};
    return writev(spool, parts.data(), parts.size()) ==
           static_cast<ssize_t>(sizeof header + frame.size());
}

std::optional<SpoolRecord> first_record(Bytes spool) {
    if (spool.size() < sizeof(Header)) {
        return std::nullopt;
    }
    const auto header = load<Header>(spool.data());
    if (header.length > spool.size() - sizeof header) {
        return std::nullopt;
    }
    return SpoolRecord{header.microseconds, spool.subspan(sizeof header, header.length),
                       sizeof header + header.length};
}

}  // namespace mlxq::sim
