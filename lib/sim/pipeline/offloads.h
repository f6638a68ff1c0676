#pragma once

#include <vector>

#include "pipeline/headers.h"

namespace mlxq::sim {

struct Checksums {
    bool ip = false;
    bool transport = false;
    bool inner_ip = false;
    bool inner_transport = false;

    bool any() const { return ip || transport || inner_ip || inner_transport; }
};

void fill_checksums(std::span<uint8_t> frame, const Headers& headers, Checksums wanted);

// Cuts a large TCP or UDP packet into frames of at most `mss` bytes of payload.
class Segmenter {
public:
    Segmenter(Bytes packet, const Headers& headers, size_t mss)
        : packet_(packet), headers_(headers), mss_(mss) {}

    // Builds the next frame, all but its checksums. False once there is none.
    bool next(std::vector<uint8_t>& frame);
    // The headers of the frame that was built last.
    const Headers& headers() const { return headers_; }

private:
    void fix_lengths(std::span<uint8_t> frame, Layer& layer) const;

    Bytes packet_;
    Headers headers_;
    size_t mss_;
    size_t index_ = 0;
};

}  // namespace mlxq::sim
