// Every block is a type, a length, a body padded to four bytes, and the length again. The bodies:
//
//   section     magic, version (2 + 2 bytes), section length (8), options
//   interface   link type (2), reserved (2), snapshot length, options
//   enhanced    interface, time (high, low), captured length, length, frame, options
//   obsolete    the same, but the interface has 2 bytes, and a drop count follows it
//   simple      length, frame
//
// An option is a code (2), a length (2) and a padded value.
#include "sim/pcapng.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "kernel/sysfs.h"

namespace mlxq::sim {
namespace {

constexpr uint32_t section_block = 0x0a0d0d0a;
constexpr uint32_t interface_block = 1;
constexpr uint32_t obsolete_block = 2;
constexpr uint32_t simple_block = 3;
constexpr uint32_t enhanced_block = 6;
constexpr uint32_t byte_order_magic = 0x1a2b3c4d;
constexpr size_t shortest_block = 12;
constexpr size_t longest_block = 16U << 20;  // As in libpcap.

constexpr uint16_t opt_endofopt = 0;
constexpr uint16_t if_name = 2;
constexpr uint16_t if_tsresol = 9;
constexpr uint16_t if_tsoffset = 14;
constexpr uint16_t epb_flags = 2;
constexpr uint32_t inbound_flag = 1;
constexpr uint32_t outbound_flag = 2;

void expect(bool condition, const char* complaint) {
    if (!condition) {
        throw std::runtime_error(complaint);
    }
}

class Block {
public:
    explicit Block(uint32_t type) { add(type).add(uint32_t{0}); }

    template <typename T>
    Block& add(T value) {
        const Bytes bytes = bytes_of(value);
        bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
        return *this;
    }

    Block& add_padded(Bytes bytes) {
        bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
        bytes_.resize(round_up(bytes_.size(), 4));
        return *this;
    }

    Block& add_option(uint16_t code, Bytes value) {
        return add(code).add<uint16_t>(value.size()).add_padded(value);
    }

    void write(FILE* stream) {
        add_option(opt_endofopt, {});
        const uint32_t length = bytes_.size() + sizeof length;
        store(&bytes_[4], length);
        add(length);
        std::fwrite(bytes_.data(), 1, bytes_.size(), stream);
    }

private:
    std::vector<uint8_t> bytes_;
};

}  // namespace

Bytes PcapngReader::part(size_t offset, size_t size) const {
    expect(offset + size <= block_.size(), "a block is too short for its contents");
    return Bytes(block_).subspan(offset, size);
}

template <typename T>
T PcapngReader::field(size_t offset) const {
    auto bytes = load<std::array<uint8_t, sizeof(T)>>(part(offset, sizeof(T)).data());
    if (is_swapped_ == true) {
        std::ranges::reverse(bytes);
    }
    return load<T>(bytes.data());
}

void PcapngReader::read_more(size_t size) {
    block_.resize(block_.size() + size);
    expect(std::fread(block_.data() + block_.size() - size, 1, size, stream_) == size,
           "truncated in the middle of a block");
}

bool PcapngReader::read_block() {
    if (std::ungetc(std::getc(stream_), stream_) == EOF) {
        return false;
    }
    block_.clear();
    read_more(shortest_block);
    if (field<uint32_t>(0) == section_block) {
        is_swapped_ = load<uint32_t>(&block_[8]) != byte_order_magic;
        expect(field<uint32_t>(8) == byte_order_magic, "unknown file format");
    }
    expect(is_swapped_.has_value(), "unknown file format");
    const auto length = field<uint32_t>(4);
    expect(length >= shortest_block && length <= longest_block && length % 4 == 0,
           "a block has an impossible length");
    read_more(length - shortest_block);
    expect(field<uint32_t>(length - 4) == length, "a block's two lengths differ");
    block_.resize(length - 4);
    return true;
}

std::optional<CapturedFrame> PcapngReader::next() {
    while (read_block()) {
        switch (field<uint32_t>(0)) {
        case section_block:
            expect(field<uint16_t>(12) == 1, "unknown version of pcapng");
            sources_.clear();
            break;
        case interface_block:
            add_source();
            break;
        case enhanced_block:
            return timed_frame(field<uint32_t>(8));
        case obsolete_block:
            return timed_frame(field<uint16_t>(8));
        case simple_block:
            return simple_frame();
        default:
            break;  // Names, statistics, keys and so on.
        }
    }
    return std::nullopt;
}

void PcapngReader::add_source() {
    Source added{field<uint16_t>(8), field<uint32_t>(12)};
    for (size_t at = 16; at < block_.size() && field<uint16_t>(at) != opt_endofopt;
         at += 4 + round_up(field<uint16_t>(at + 2), 4)) {
        if (field<uint16_t>(at) == if_tsresol) {
            // A tick is a negative power of ten, or of two if the top bit is set.
            const auto power = field<uint8_t>(at + 4);
            added.nanoseconds_per_tick = 1e9L / std::pow(power < 0x80 ? 10.0L : 2.0L, power & 0x7f);
        } else if (field<uint16_t>(at) == if_tsoffset) {
            added.offset_seconds = field<uint64_t>(at + 4);
        }
    }
    sources_.push_back(added);
}

const PcapngReader::Source& PcapngReader::source(uint32_t index) const {
    expect(index < sources_.size(), "its interface is not described");
    return sources_[index];
}

CapturedFrame PcapngReader::timed_frame(uint32_t source_index) const {
    const Source& from = source(source_index);
    const uint64_t ticks = uint64_t{field<uint32_t>(12)} << 32 | field<uint32_t>(16);
    const auto time = static_cast<uint64_t>(std::min(ticks * from.nanoseconds_per_tick, 0x1p63L));
    return {from.link_type, time + from.offset_seconds * 1'000'000'000,
            part(28, field<uint32_t>(20)), field<uint32_t>(24)};
}

CapturedFrame PcapngReader::simple_frame() const {
    const Source& from = source(0);
    const auto length = field<uint32_t>(8);
    const uint32_t limit = from.snapshot_length != 0 ? from.snapshot_length : length;
    return {from.link_type, 0, part(12, std::min(length, limit)), length};
}

void write_pcapng_header(FILE* stream, unsigned ports) {
    constexpr uint8_t nanoseconds = 9;
    constexpr int64_t unknown_length = -1;
    Block section(section_block);
    section.add(byte_order_magic).add<uint16_t>(1).add<uint16_t>(0).add(unknown_length);
    section.write(stream);
    for (unsigned port = 0; port < ports; ++port) {
        const std::string name = interface_name(port);
        Block interface(interface_block);
        interface.add<uint16_t>(link_type_ethernet).add<uint16_t>(0).add<uint32_t>(0);
        interface.add_option(if_name, {reinterpret_cast<const uint8_t*>(name.data()), name.size()});
        interface.add_option(if_tsresol, bytes_of(nanoseconds)).write(stream);
    }
}

void write_pcapng_frame(FILE* stream, const SpoolRecord& record) {
    const uint32_t length = record.frame.size();
    const uint32_t flags = record.direction == Direction::rx ? inbound_flag : outbound_flag;
    Block block(enhanced_block);
    block.add<uint32_t>(record.port);
    block.add<uint32_t>(record.nanoseconds >> 32).add<uint32_t>(record.nanoseconds);
    block.add(length).add(length).add_padded(record.frame);
    block.add_option(epb_flags, bytes_of(flags)).write(stream);
}

}  // namespace mlxq::sim
