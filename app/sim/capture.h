#pragma once

#include <memory>
#include <string>
#include <vector>

#include "host/file_descriptor.h"

struct pcap;
struct pcap_dumper;

namespace mlxq::sim {

// Checks all of a capture while it copies its frames to the model's inbound spool. Returns their
// number.
uint64_t spool_capture(const std::string& path, const FileDescriptor& spool);

// Turns the model's outbound spool into a capture, as it grows.
class CaptureWriter {
public:
    // With an empty path, frames are discarded.
    CaptureWriter(std::string path, FileDescriptor spool);

    // Writes the frames that have come since the last call.
    void drain();

private:
    void flush();

    std::string path_;
    FileDescriptor spool_;
    size_t offset_ = 0;
    std::vector<uint8_t> buffer_;
    std::unique_ptr<pcap, void (*)(pcap*)> format_;
    std::unique_ptr<pcap_dumper, void (*)(pcap_dumper*)> dumper_;
};

}  // namespace mlxq::sim
