#include "sim/capture.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <pcap/pcap.h>
#include <unistd.h>

#include <stdexcept>

#include "pipeline/headers.h"
#include "system_call.h"
#include "wire/spool.h"

namespace mlxq::sim {
namespace {

constexpr int snapshot_length = 262144;
constexpr size_t buffer_size = 1U << 20;

// libpcap would take "-" for a standard stream, and those are the command's.
FILE* open_stream(const std::string& path, const char* mode, const char* action) {
    FILE* stream = std::fopen(path.c_str(), mode);
    if (stream == nullptr) {
        throw_errno(fmt::format("cannot {} {}", action, path));
    }
    return stream;
}

auto open_capture(const std::string& path) {
    std::array<char, PCAP_ERRBUF_SIZE> error{};
    FILE* stream = open_stream(path, "rbe", "read");
    std::unique_ptr<pcap_t, void (*)(pcap_t*)> capture(pcap_fopen_offline(stream, error.data()),
                                                       pcap_close);
    if (!capture) {
        std::fclose(stream);
        throw std::runtime_error(fmt::format(
            "{}: {}; give a whole, uncompressed pcap or pcapng file", path, error.data()));
    }
    if (const int type = pcap_datalink(capture.get()); type != DLT_EN10MB) {
        throw std::runtime_error(
            fmt::format("{}: its link type is {}, not Ethernet; capture on one Ethernet interface",
                        path, pcap_datalink_val_to_description_or_dlt(type)));
    }
    return capture;
}

}  // namespace

uint64_t spool_capture(const std::string& path, const FileDescriptor& spool) {
    const auto capture = open_capture(path);
    std::vector<uint8_t> frame;
    for (uint64_t count = 0;; ++count) {
        pcap_pkthdr* header = nullptr;
        const uint8_t* data = nullptr;
        const int result = pcap_next_ex(capture.get(), &header, &data);
        if (result == PCAP_ERROR_BREAK) {
            return count;
        }
        if (result != 1) {
            throw std::runtime_error(
                fmt::format("{}: frame {}: {}; editcap -F pcap can copy what is readable", path,
                            count + 1, pcap_geterr(capture.get())));
        }
        if (header->caplen < header->len) {
            throw std::runtime_error(
                fmt::format("{}: frame {} is truncated to {} of its {} bytes; capture whole frames "
                            "(tcpdump -s 0)",
                            path, count + 1, header->caplen, header->len));
        }
        frame.assign(data, data + header->caplen);
        frame.resize(std::max(frame.size(), min_frame_size));
        if (!append_record(spool.get(), 0, frame)) {
            throw std::runtime_error(fmt::format(
                "no room for a working copy of {}; set TMPDIR to a larger place", path));
        }
    }
}

CaptureWriter::CaptureWriter(std::string path, FileDescriptor spool)
    : path_(std::move(path)),
      spool_(std::move(spool)),
      buffer_(buffer_size),
      format_(pcap_open_dead(DLT_EN10MB, snapshot_length), pcap_close),
      dumper_(nullptr, pcap_dump_close) {
    if (path_.empty()) {
        return;
    }
    dumper_.reset(pcap_dump_fopen(format_.get(), open_stream(path_, "wbe", "write")));
    if (!dumper_) {
        throw std::runtime_error(
            fmt::format("cannot write {}: {}", path_, pcap_geterr(format_.get())));
    }
    flush();
}

void CaptureWriter::drain() {
    const size_t end = std::max<off_t>(lseek(spool_.get(), 0, SEEK_END), 0);
    if (offset_ == end) {
        return;
    }
    for (size_t before = end; offset_ < end && offset_ != before;) {
        before = offset_;
        const ssize_t size =
            pread(spool_.get(), buffer_.data(), buffer_.size(), static_cast<off_t>(offset_));
        Bytes rest(buffer_.data(), std::max<ssize_t>(size, 0));
        while (const auto record = first_record(rest)) {
            const auto length = static_cast<uint32_t>(record->frame.size());
            const pcap_pkthdr header{{static_cast<time_t>(record->microseconds / 1'000'000),
                                      static_cast<suseconds_t>(record->microseconds % 1'000'000)},
                                     length,
                                     length};
            if (dumper_) {
                pcap_dump(reinterpret_cast<uint8_t*>(dumper_.get()), &header, record->frame.data());
            }
            rest = rest.subspan(record->size);
            offset_ += record->size;
        }
    }
    // Gives the space back, where the file system can.
    fallocate(spool_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
              static_cast<off_t>(offset_));
    flush();
}

void CaptureWriter::flush() {
    if (dumper_ &&
        (pcap_dump_flush(dumper_.get()) != 0 || std::ferror(pcap_dump_file(dumper_.get())) != 0)) {
        throw_errno(fmt::format("cannot write {}", path_));
    }
}

}  // namespace mlxq::sim
