#include "sim/recorder.h"

#include <fcntl.h>
#include <pcap/pcap.h>

#include "sim/pcapng.h"
#include "system_call.h"

namespace mlxq::sim {
namespace {

constexpr int snapshot_length = 262144;
constexpr size_t buffer_size = 1U << 20;

// libpcap would take "-" for the standard output, and that is the command's.
FILE* create_stream(const std::string& path) {
    FILE* stream = std::fopen(path.c_str(), "wbe");
    if (stream == nullptr) {
        throw_errno("cannot write " + path);
    }
    return stream;
}

void flush_stream(FILE* stream, const std::string& path) {
    if (std::fflush(stream) != 0 || std::ferror(stream) != 0) {
        throw_errno("cannot write " + path);
    }
}

}  // namespace

Recorder::Recorder(const Plan& plan, const std::string& directory)
    : spool_(own_or_throw(
          open((directory + outbound_file).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666),
          "cannot write in " + directory)),
      format_(pcap_open_dead(DLT_EN10MB, snapshot_length), pcap_close),
      capture_path_(plan.capture) {
    for (unsigned port = 0; port < plan.config.ports; ++port) {
        if (const std::string& path = plan.ends[port].out; !path.empty()) {
            output_of_port_[port] = &open_pcap(path);
        }
    }
    if (!capture_path_.empty()) {
        capture_.reset(create_stream(capture_path_));
        write_pcapng_header(capture_.get(), plan.config.ports);
    }
    flush();
}

Recorder::Output& Recorder::open_pcap(const std::string& path) {
    for (Output& output : outputs_) {
        if (output.path == path || same_file(output.path, path)) {
            return output;
        }
    }
    FILE* stream = create_stream(path);
    outputs_.push_back({path, stream, {pcap_dump_fopen(format_.get(), stream), pcap_dump_close}});
    if (!outputs_.back().dumper) {
        throw std::runtime_error(
            fmt::format("cannot write {}: {}", path, pcap_geterr(format_.get())));
    }
    return outputs_.back();
}

void Recorder::update() {
    // Records after a failed write may be out of step, so the error is read after the length.
    const size_t end = std::max<off_t>(lseek(spool_.get(), 0, SEEK_END), 0);
    if (const int error = run().spool_error; error != 0) {
        throw std::runtime_error(fmt::format(
            "frames were lost on their way to {}, through TMPDIR: {}; set TMPDIR to a "
            "larger place",
            outputs_.empty() ? capture_path_ : outputs_.front().path, std::strerror(error)));
    }
    for (size_t before = end; offset_ < end && offset_ != before;) {
        before = offset_;
        buffer_.resize(std::min(buffer_size, end - offset_));
        const ssize_t size =
            pread(spool_.get(), buffer_.data(), buffer_.size(), static_cast<off_t>(offset_));
        if (size < 0) {
            throw_errno("cannot read the sent frames back from TMPDIR");
        }
        for (Bytes rest(buffer_.data(), size); const auto record = first_record(rest);) {
            write(*record);
            rest = rest.subspan(record->size());
            offset_ += record->size();
        }
        flush();
        // Gives the space back, where the file system can.
        fallocate(spool_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                  static_cast<off_t>(offset_));
    }
}

void Recorder::write(const SpoolRecord& record) const {
    if (capture_) {
        write_pcapng_frame(capture_.get(), record);
    }
    const Output* output = output_of_port_.at(record.port);
    if (output != nullptr && record.direction == Direction::tx) {
        const auto length = static_cast<uint32_t>(record.frame.size());
        const uint64_t microseconds = record.nanoseconds / 1000;
        const pcap_pkthdr header{{static_cast<time_t>(microseconds / 1'000'000),
                                  static_cast<suseconds_t>(microseconds % 1'000'000)},
                                 length,
                                 length};
        pcap_dump(reinterpret_cast<uint8_t*>(output->dumper.get()), &header, record.frame.data());
    }
}

void Recorder::flush() const {
    for (const Output& output : outputs_) {
        flush_stream(output.stream, output.path);
    }
    if (capture_) {
        flush_stream(capture_.get(), capture_path_);
    }
}

}  // namespace mlxq::sim
