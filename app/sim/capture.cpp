#include "sim/capture.h"

#include <fmt/core.h>
#include <pcap/pcap.h>
#include <zlib.h>

#include <memory>
#include <stdexcept>

#include "child_process.h"
#include "pipeline/headers.h"
#include "sim/pcapng.h"
#include "system_call.h"

namespace mlxq::sim {
namespace {

// A capture in either format. Its errors name the file.
class CaptureReader {
public:
    explicit CaptureReader(const std::string& path)
        : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
        if (!file_) {
            throw_errno("cannot read " + path);
        }
        // zlib passes a file that is not gzipped through as it is.
        const auto read = [](void* file, char* data, size_t size) -> ssize_t {
            return gzread(static_cast<gzFile>(file), data, size);
        };
        stream_.reset(fopencookie(file_.get(), "r", {read, nullptr, nullptr, nullptr}));
        if (std::ungetc(std::getc(stream_.get()), stream_.get()) == PcapngReader::first_byte) {
            pcapng_.emplace(stream_.get());
        } else {
            open_pcap();
        }
    }

    std::optional<CapturedFrame> next() {
        ++number_;
        std::optional<CapturedFrame> frame;
        try {
            frame = pcapng_ ? pcapng_->next() : next_of_pcap();
        } catch (const std::runtime_error& error) {
            check_file();
            throw std::runtime_error(
                fmt::format("{}: frame {}: {}; {}", path_, number_, error.what(),
                            number_ == 1 ? advice : "editcap can copy what is readable"));
        }
        if (!frame) {
            check_file();
        } else if (frame->link_type == link_type_ethernet && frame->bytes.size() < frame->length) {
            throw std::runtime_error(
                fmt::format("{}: frame {} is truncated to {} of its {} bytes; capture whole frames "
                            "(tcpdump -s 0)",
                            path_, number_, frame->bytes.size(), frame->length));
        }
        return frame;
    }

    [[noreturn]] void refuse_link_type(int type) const {
        throw std::runtime_error(
            fmt::format("{}: its link type is {}, not Ethernet; capture on an Ethernet interface",
                        path_, pcap_datalink_val_to_description_or_dlt(type)));
    }

private:
    static constexpr const char* advice = "give a whole pcap or pcapng file, plain or gzipped";

    void open_pcap() {
        std::array<char, PCAP_ERRBUF_SIZE> error{};
        pcap_.reset(pcap_fopen_offline_with_tstamp_precision(
            stream_.get(), PCAP_TSTAMP_PRECISION_NANO, error.data()));
        if (!pcap_) {
            check_file();
            throw std::runtime_error(fmt::format("{}: {}; {}", path_, error.data(), advice));
        }
        std::ignore = stream_.release();  // libpcap closes it.
        if (pcap_datalink(pcap_.get()) != DLT_EN10MB) {
            refuse_link_type(pcap_datalink(pcap_.get()));
        }
    }

    std::optional<CapturedFrame> next_of_pcap() {
        pcap_pkthdr* header = nullptr;
        const uint8_t* data = nullptr;
        const int result = pcap_next_ex(pcap_.get(), &header, &data);
        if (result == PCAP_ERROR_BREAK) {
            return std::nullopt;
        }
        if (result != 1) {
            throw std::runtime_error(pcap_geterr(pcap_.get()));
        }
        const uint64_t nanoseconds = header->ts.tv_sec * 1'000'000'000ULL + header->ts.tv_usec;
        return CapturedFrame{link_type_ethernet, nanoseconds, {data, header->caplen}, header->len};
    }

    // zlib's message begins with the path.
    void check_file() const {
        int code = Z_OK;
        const char* message = gzerror(file_.get(), &code);
        if (code != Z_OK) {
            throw std::runtime_error(fmt::format("{}; {}", message, advice));
        }
    }

    std::string path_;
    std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
    std::unique_ptr<FILE, int (*)(FILE*)> stream_{nullptr, std::fclose};
    std::unique_ptr<pcap_t, void (*)(pcap_t*)> pcap_{nullptr, pcap_close};
    std::optional<PcapngReader> pcapng_;
    uint64_t number_ = 0;
};

}  // namespace

void spool_capture(const std::string& path, const FileDescriptor& spool, Input& input) {
    constexpr uint64_t longest_disorder = 2'000'000'000;
    CaptureReader reader(path);
    std::vector<uint8_t> padded;
    unsigned other_link_type = 0;
    uint64_t latest = 0;
    uint64_t elapsed = 0;
    while (const std::optional<CapturedFrame> frame = reader.next()) {
        if (interruption() != 0) {
            throw std::runtime_error("interrupted");
        }
        if (frame->link_type != link_type_ethernet) {
            other_link_type = frame->link_type;
            ++input.skipped;
            continue;
        }
        // The frames of several interfaces may be a little out of order. A long step back starts
        // another capture, which was joined to the first and follows it with no gap.
        if (input.lap_frames++ == 0 || frame->nanoseconds + longest_disorder < latest) {
            latest = frame->nanoseconds;
        }
        const uint64_t gap = std::max(frame->nanoseconds, latest) - latest;
        input.longest_gap_nanoseconds = std::max(input.longest_gap_nanoseconds, gap);
        latest += gap;
        elapsed += gap;
        padded.assign(frame->bytes.begin(), frame->bytes.end());
        padded.resize(std::max(padded.size(), min_frame_size));
        if (!append_record(spool.get(), {elapsed, padded})) {
            throw std::runtime_error(fmt::format(
                "no room for a working copy of {}; set TMPDIR to a larger place", path));
        }
    }
    if (input.lap_frames == 0 && input.skipped != 0) {
        reader.refuse_link_type(static_cast<int>(other_link_type));
    }
    // The next lap follows after the mean gap.
    input.lap_nanoseconds = input.lap_frames > 1 ? elapsed + elapsed / (input.lap_frames - 1) : 0;
}

}  // namespace mlxq::sim
