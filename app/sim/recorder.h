#pragma once

#include <list>
#include <memory>

#include "host/file_descriptor.h"
#include "sim/options.h"
#include "wire/spool.h"

struct pcap;
struct pcap_dumper;

namespace mlxq::sim {

// Turns the model's outbound spool, as it grows, into each port's OUT and the file of --capture.
class Recorder {
public:
    Recorder(const Plan& plan, const std::string& directory);

    // Writes the frames that have come since the last call. Throws if a file cannot be whole.
    void update();

private:
    struct Output {
        std::string path;
        FILE* stream;
        std::unique_ptr<pcap_dumper, void (*)(pcap_dumper*)> dumper;
    };

    Output& open_pcap(const std::string& path);
    void write(const SpoolRecord& record) const;
    void flush() const;

    FileDescriptor spool_;
    size_t offset_ = 0;
    std::vector<uint8_t> buffer_;
    std::unique_ptr<pcap, void (*)(pcap*)> format_;
    std::list<Output> outputs_;
    std::array<Output*, max_ports> output_of_port_{};
    std::string capture_path_;
    std::unique_ptr<FILE, int (*)(FILE*)> capture_{nullptr, std::fclose};
};

}  // namespace mlxq::sim
