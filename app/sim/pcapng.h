// The pcapng format (draft-ietf-opsawg-pcapng). libpcap cannot write it, and refuses a file whose
// interfaces differ in link type or snapshot length.
#pragma once

#include <cstdio>
#include <optional>
#include <vector>

#include "wire/spool.h"

namespace mlxq::sim {

constexpr unsigned link_type_ethernet = 1;

struct CapturedFrame {
    unsigned link_type;
    uint64_t nanoseconds;
    Bytes bytes;
    size_t length;  // On the wire.
};

class PcapngReader {
public:
    // No pcap file begins with it.
    static constexpr int first_byte = 0x0a;

    explicit PcapngReader(FILE* stream) : stream_(stream) {}

    // The next frame, which stays valid until the next call. Throws std::runtime_error.
    std::optional<CapturedFrame> next();

private:
    struct Source {
        unsigned link_type;
        uint32_t snapshot_length;
        long double nanoseconds_per_tick = 1000;
        uint64_t offset_seconds = 0;
    };

    bool read_block();
    void read_more(size_t size);
    Bytes part(size_t offset, size_t size) const;
    template <typename T>
    T field(size_t offset) const;
    void add_source();
    const Source& source(uint32_t index) const;
    CapturedFrame timed_frame(uint32_t source_index) const;
    CapturedFrame simple_frame() const;

    FILE* stream_;
    std::vector<uint8_t> block_;  // Without the length that ends it.
    std::optional<bool> is_swapped_;
    std::vector<Source> sources_;  // The interfaces of the current section.
};

// These leave errors in the stream. Port N is interface N.
void write_pcapng_header(FILE* stream, unsigned ports);
void write_pcapng_frame(FILE* stream, const SpoolRecord& record);

}  // namespace mlxq::sim
