#include "frame.h"

#include <isa-l/crc.h>

namespace mlxq::msg {
namespace {

static_assert(sizeof(Header) == 32 && sizeof(ShortHeader) == 12 && sizeof(Reports) == 80 &&
              sizeof(Access) == 40);

// A record's first byte holds its Op and these flags.
constexpr uint8_t label_follows = 0x80;
constexpr uint8_t data_follows = 0x40;

enum Field : uint8_t {
    label_field = 1,
    send_field = 2,
    size_field = 4,
    receive_field = 8,
    allowance_field = 16,
    payload_field = 32,
};

constexpr std::array<uint8_t, 15> fields_by_op{
    label_field | payload_field,
    label_field | size_field | payload_field,
    payload_field,
    label_field | send_field | size_field,
    send_field | size_field | receive_field,
    send_field,
    send_field,
    send_field,
    allowance_field,
    0,
    0,
    send_field | payload_field,
    send_field | receive_field,
    send_field | payload_field,
    send_field,
};

template <typename Part>
bool take(Bytes& bytes, Part& part) {
    if (bytes.size() < sizeof part) {
        return false;
    }
    std::memcpy(&part, bytes.data(), sizeof part);
    bytes = bytes.subspan(sizeof part);
    return true;
}

// `header` must be freshly constructed. A ShortHeader is read into it field by field.
bool take_header(Bytes& bytes, Header& header) {
    if ((static_cast<uint8_t>(bytes[0]) & is_short) == 0) {
        return take(bytes, header) && header.version == Header().version &&
               header.reserved == Header().reserved;
    }
    uint16_t to = 0;
    const bool is_whole = take(bytes, header.flags) && take(bytes, header.slot) &&
                          take(bytes, to) && take(bytes, header.sequence) &&
                          take(bytes, header.awaited[control_lane]);
    header.to = to;
    return is_whole;
}

bool fits(Kind kind, size_t size) {
    switch (kind) {
    case Kind::control:
        return size <= max_record_head + max_fragment_size;
    case Kind::bulk:
        return size >= sizeof(Placement);
    case Kind::report:
        return size == sizeof(Reports);
    case Kind::hello:
    case Kind::welcome:
        return size > sizeof(Greeting);
    case Kind::reset:
        return size == 0;
    case Kind::inquiry:
    case Kind::card:
        return size > 0;
    }
    return false;
}

#ifdef __x86_64__
[[gnu::target("avx")]] void clear_upper_halves() {
    __builtin_ia32_vzeroupper();
}
#endif

}  // namespace

// ISA-L folds many bytes at a time, and so takes a quarter of rte_hash_crc's time on a full frame.
uint32_t crc32c(Bytes bytes) {
    auto* first = const_cast<uint8_t*>(reinterpret_cast<const uint8_t*>(bytes.data()));
    const uint32_t crc = ~crc32_iscsi(first, bytes.size(), UINT32_MAX);
#ifdef __x86_64__
    // ISA-L 2.30's AVX-512 code leaves the upper halves of the vector registers in use. All SSE
    // code would then run at half speed, in the driver and in the program.
    if (__builtin_cpu_supports("avx")) {
        clear_upper_halves();
    }
#endif
    return crc;
}

std::byte* Record::write_head(std::byte* to) const {
    const uint8_t fields = fields_by_op[static_cast<size_t>(op)];
    const bool has_data = label && label->data;
    to = put(to, static_cast<uint8_t>(static_cast<uint8_t>(op) | (label ? label_follows : 0) |
                                      (has_data ? data_follows : 0)));
    to = label ? put(put(to, label->channel), label->tag) : to;
    to = has_data ? put(to, *label->data) : to;
    to = (fields & send_field) != 0 ? put(to, send) : to;
    to = (fields & size_field) != 0 ? put(to, size) : to;
    to = (fields & receive_field) != 0 ? put(to, receive) : to;
    return (fields & allowance_field) != 0 ? put(to, allowance) : to;
}

bool Record::parse(Bytes body, Record& record) {
    uint8_t first = UINT8_MAX;
    take(body, first);
    const size_t op = first & ~(label_follows | data_follows);
    if (op >= fields_by_op.size()) {
        return false;
    }
    record.op = static_cast<Op>(op);
    const uint8_t fields = fields_by_op[op];
    if ((first & label_follows) != 0) {
        Label& label = record.label.emplace();
        if ((fields & label_field) == 0 || !take(body, label.channel) || !take(body, label.tag) ||
            ((first & data_follows) != 0 && !take(body, label.data.emplace()))) {
            return false;
        }
    } else if ((first & data_follows) != 0) {
        return false;
    }
    const auto field = [&](Field name, auto& part) {
        return (fields & name) == 0 || take(body, part);
    };
    const bool is_whole = field(send_field, record.send) && field(size_field, record.size) &&
                          field(receive_field, record.receive) &&
                          field(allowance_field, record.allowance);
    record.payload = body;
    return is_whole && (body.empty() || (fields & payload_field) != 0) &&
           (record.op != Op::first || body.size() < record.size);
}

Frame::Verdict Frame::parse(Bytes bytes) {
    if (bytes.size() < sizeof(ShortHeader) || bytes.size() > max_frame_size) {
        return Verdict::malformed;
    }
    if ((static_cast<uint8_t>(bytes[0]) & has_crc) != 0) {
        Bytes trailer = bytes.last(crc_size);
        bytes = bytes.first(bytes.size() - crc_size);
        const uint32_t computed = crc32c(bytes);
        if (uint32_t crc = 0; take(trailer, crc) && crc != computed) {
            return Verdict::corrupt;
        }
    }
    const bool is_good = take_header(bytes, header) &&
                         (header.flags & ~(has_crc | urgent | is_short)) == 0 &&
                         fits(header.kind, bytes.size()) &&
                         (header.kind != Kind::control || Record::parse(bytes, record));
    body = bytes;
    return is_good ? Verdict::good : Verdict::malformed;
}

}  // namespace mlxq::msg
