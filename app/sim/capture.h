// Reads the captures that are to be replayed.
#pragma once

#include <string>

#include "host/file_descriptor.h"
#include "state.h"

namespace mlxq::sim {

// Checks all of a capture while it copies its Ethernet frames to an inbound spool, and describes
// one lap of them in `input`. The file is pcap or pcapng, and may be gzipped. An interruption()
// makes it throw.
void spool_capture(const std::string& path, const FileDescriptor& spool, Input& input);

}  // namespace mlxq::sim
