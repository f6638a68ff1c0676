// The commands for CQs, RQs and SQs.
#include "firmware/hca.h"

namespace mlxq::sim::firmware {
namespace {

using enum Status;

// Where a command says that a ring and its doorbell record are. The kernel gives a list of pages
// and a bus address. A DevX program gives offsets into umems.
struct RingFields {
    BitField log_count;
    BitField log_page_size;
    BitField page_offset;  // In 64ths of a page.
    BitField in_umem;
    BitField umem;
    BitField umem_offset;
    BitField record;
    BitField record_in_umem;
    BitField record_umem;
};
constexpr unsigned page_list = 0x880;

namespace cqc {
constexpr unsigned start = 0x80;
constexpr BitField log_cqe_size{start + 0x8, 3};  // Less 6.
constexpr BitField ignores_overrun{start + 0xe, 1};
constexpr BitField compresses{start + 0x11, 1};
constexpr BitField mini_cqe_format{start + 0x12, 2};
constexpr BitField compression_layout{start + 0x1e, 2};
constexpr BitField uar{start + 0x68, 24};
constexpr BitField eq{start + 0xb8, 8};
constexpr RingFields ring{{start + 0x63, 5},   {start + 0xc3, 5}, {start + 0x54, 6},
                          {0x2e0, 1},          {0x2c0, 32},       {0x280, 64},
                          {start + 0x1c0, 64}, {start + 0x6, 1},  {start + 0x20, 32}};
}  // namespace cqc

// An RQ's and an SQ's contexts start alike, and each ends with a `wq`.
namespace queue {
constexpr unsigned start = 0x100;
constexpr BitField named_state{0x40, 4};
constexpr BitField modify_mask{0x80, 64};
constexpr BitField state{start + 0x8, 4};
constexpr BitField is_hairpin{start + 0xe, 1};
constexpr BitField user_index{start + 0x28, 24};
constexpr BitField cq{start + 0x48, 24};
}  // namespace queue

namespace rqc {
constexpr BitField keeps_crc{queue::start + 0x2, 1};
constexpr BitField keeps_vlan{queue::start + 0x3, 1};
constexpr BitField is_shared{queue::start + 0x4, 4};
constexpr BitField flushes{queue::start + 0xd, 1};
constexpr BitField q_counter{queue::start + 0x60, 8};
enum ModifyMask : uint8_t { modify_vlan = 1 << 1, modify_crc = 1 << 2, modify_counter = 1 << 3 };
}  // namespace rqc

namespace sqc {
constexpr BitField allows_software_parser{queue::start + 0xd, 1};
constexpr BitField tis_count{queue::start + 0x100, 16};
constexpr BitField tis{queue::start + 0x168, 24};
}  // namespace sqc

namespace wq {
constexpr unsigned start = queue::start + 0x180;
constexpr BitField type{start, 4};
constexpr BitField pads_end{start + 0x5, 2};
constexpr BitField pd{start + 0x48, 24};
constexpr BitField uar{start + 0x68, 24};
constexpr BitField log_stride{start + 0x10c, 4};
constexpr BitField log_stride_count{start + 0x134, 4};
constexpr BitField shifts_two_bytes{start + 0x138, 1};
constexpr BitField log_stride_size{start + 0x13d, 3};
constexpr RingFields ring{{start + 0x11b, 5}, {start + 0x113, 5},  {start + 0x2b, 5},
                          {start + 0x121, 1}, {start + 0x160, 32}, {start + 0x180, 64},
                          {start + 0x80, 64}, {start + 0x120, 1},  {start + 0x140, 32}};
constexpr unsigned cyclic = 1;
constexpr unsigned cyclic_striding = 3;
}  // namespace wq

Pages in_umem(const Hca& hca, uint32_t number, Range range, Plain& user) {
    const auto& umem = hca.umems.at(number);
    refuse_unless(range.start <= umem->size && range.size <= umem->size - range.start,
                  bad_parameter, "{} bytes at {:#x} overrun their umem", range.size, range.start);
    user.uses.push_back(umem);
    return umem->pages.from(range.start);
}

// A doorbell record has two words. An SQ uses the second, and the others start at the first.
Ring make_ring(const Hca& hca, const Command& command, const RingFields& fields, uint32_t stride,
               unsigned record_word, Plain& user) {
    const uint32_t count = 1U << command.get(fields.log_count);
    const uint64_t size = uint64_t{count} * stride;
    const unsigned log_page_size = command.get(fields.log_page_size) + GuestMemory::log_small_page;
    const Pages entries =
        command.has(fields.in_umem)
            ? in_umem(hca, command.get(fields.umem), {command.get(fields.umem_offset), size}, user)
            : hca.memory.page_list(command, page_list, log_page_size,
                                   command.get(fields.page_offset) << (log_page_size - 6), size);
    const Range place{command.get(fields.record), sizeof(uint64_t)};
    uint8_t* record = command.has(fields.record_in_umem)
                          ? in_umem(hca, command.get(fields.record_umem), place, user).at(0)
                          : hca.memory.at(place.start, place.size);
    refuse_unless(reinterpret_cast<uintptr_t>(entries.at(0)) % stride == 0 &&
                      reinterpret_cast<uintptr_t>(record) % place.size == 0,
                  bad_parameter, "its ring or doorbell record is misaligned");
    return {entries, count, stride, record + record_word * sizeof(uint32_t)};
}

Compression compression_of(const Hca& hca, const Command& command) {
    if (!command.has(cqc::compresses)) {
        return {};
    }
    const unsigned format = command.get(cqc::mini_cqe_format);
    constexpr unsigned checksum_and_stride = 3;
    const bool is_known =
        format <= 1 || (format == checksum_and_stride && hca.card.has_stride_extensions());
    require_modelled(hca.card.has_options && is_known && !command.has(cqc::compression_layout),
                     "such compression");
    return {run().config.compress, format == 0 ? MiniCqeFormat::hash : MiniCqeFormat::checksum};
}

void create_cq(Hca& hca, Command& command) {
    const uint32_t number = hca.cqs.next_number();
    const auto& eq = hca.eqs.at(command.get(cqc::eq));
    // The third size is 128 bytes too, with the CQE's first half padded.
    refuse_unless(
        command.get(cqc::log_cqe_size) <= 2 && command.get(cqc::ring.log_count) <= log_max::cq_size,
        bad_parameter, "the CQ or its CQEs are too large");
    Cq cq;
    cq.uar = command.get(cqc::uar);
    cq.uses = {eq, hca.uars.at(cq.uar)};
    // The kernel arms its own CQs and its EQs through one UAR, which it gives to no program.
    cq.is_kernels = cq.uar == eq->uar_number;
    const Ring ring =
        make_ring(hca, command, cqc::ring, command.has(cqc::log_cqe_size) ? 128 : 64, 0, cq);
    cq.queue = make_mlx5_cq(number, ring, hca.clock, compression_of(hca, command), hca.chance);
    cq.queue->send_events_to([&eq = *eq, number] { eq.post(Eqe::completion(number)); });
    if (command.has(cqc::ignores_overrun)) {
        cq.queue->ignore_overrun();
    }
    command.set(object_number, hca.add(hca.cqs, command, std::move(cq)));
}

// The model has no time, so it takes interrupt moderation and ignores it.
void modify_cq(Hca& hca, Command& command) {
    hca.cqs.at(command.get(object_number));
    require_modelled(command.op_mod() == 0, "resizing of CQs");
}

// PD 0 has no memory. mlx5e gives it to the RQ that takes its frames while the interface is down.
template <typename Queue>
QueueSetup set_up(Hca& hca, const Command& command, uint32_t number, unsigned record_word,
                  WorkQueueObject<Queue>& object) {
    static const auto no_memory = std::make_shared<ProtectionDomain>();
    const unsigned type = command.get(wq::type);
    const bool is_cyclic =
        type == wq::cyclic || (type == wq::cyclic_striding && std::is_same_v<Queue, ReceiveQueue>);
    require_modelled(is_cyclic && !command.has(queue::is_hairpin), "linked or hairpin queues");
    refuse_unless(!command.has(queue::state), bad_parameter, "a queue starts in the reset state");
    refuse_unless(command.get(wq::ring.log_count) <= log_max::wq_size, bad_parameter,
                  "its ring is too large");
    const auto& pd = command.has(wq::pd) ? hca.pds.at(command.get(wq::pd)) : no_memory;
    object.uses.push_back(pd);
    object.cq = hca.cqs.at(command.get(queue::cq));
    return {
        number, static_cast<uint32_t>(command.get(queue::user_index)),
        make_ring(hca, command, wq::ring, 1U << command.get(wq::log_stride), record_word, object),
        *pd, *object.cq->queue};
}

std::shared_ptr<Counter> q_counter_of(const Hca& hca, const Command& command) {
    return command.has(rqc::q_counter)
               ? hca.q_counters.at(command.get(rqc::q_counter))->out_of_buffer
               : nullptr;
}

// The count's logarithm is given less 9, and 10 to 15 stand for -6 to -1 (fw_map, in mlx5_ib's
// create_rq).
Strides strides_of(const Hca& hca, const Command& command, uint32_t wqe_size) {
    const unsigned size = command.get(wq::log_stride_size);
    const unsigned count = command.get(wq::log_stride_count);
    const Strides strides{Strides::least_log_size + size, count < 10 ? count + 9 : count - 7};
    require_modelled(!command.has(wq::shifts_two_bytes), "shifted frames");
    refuse_unless(strides.suit(hca.card, wqe_size), bad_parameter,
                  "the card has no buffers of {} strides of {} bytes, in WQEs of {}",
                  strides.count(), 1U << strides.log_size, wqe_size);
    return strides;
}

void create_rq(Hca& hca, Command& command) {
    const unsigned log_stride = command.get(wq::log_stride);
    require_modelled(!command.has(rqc::is_shared), "shared receive queues");
    refuse_unless(1U << log_stride >= DataSegment::size && log_stride <= log_max::rq_stride,
                  bad_parameter, "its WQEs have {} bytes", 1U << log_stride);
    Rq rq;
    rq.queue = std::make_unique<ReceiveQueue>(set_up(hca, command, hca.rqs.next_number(), 0, rq));
    rq.queue->options.strips_vlan = !command.has(rqc::keeps_vlan);
    rq.queue->options.keeps_crc = command.has(rqc::keeps_crc);
    rq.queue->options.pads_end = command.has(wq::pads_end);
    rq.queue->options.flushes = command.has(rqc::flushes);
    if (command.get(wq::type) == wq::cyclic_striding) {
        rq.queue->strides = strides_of(hca, command, 1U << log_stride);
    }
    rq.queue->out_of_buffer = q_counter_of(hca, command);
    command.set(object_number, hca.add(hca.rqs, command, std::move(rq)));
}

void create_sq(Hca& hca, Command& command) {
    refuse_unless(1U << command.get(wq::log_stride) == SendWqe::wqebb_size, bad_parameter,
                  "its stride is not a WQEBB");
    Sq sq;
    sq.uar = command.get(wq::uar);
    sq.uses.push_back(hca.uars.at(sq.uar));
    // A queue with no TIS is for the kernel's own NOPs.
    if (command.has(sqc::tis_count)) {
        sq.uses.push_back(hca.tises.at(command.get(sqc::tis)));
    }
    sq.queue = make_mlx5_sq(set_up(hca, command, hca.sqs.next_number(), 1, sq), hca.card, false);
    sq.queue->bind(hca.port);
    sq.queue->allow_software_parser(command.has(sqc::allows_software_parser));
    command.set(object_number, hca.add(hca.sqs, command, std::move(sq)));
}

constexpr unsigned error_state = 3;

QueueState state_in(const Command& command, BitField field) {
    const unsigned state = command.get(field);
    refuse_unless(state <= 1 || state == error_state, bad_parameter, "there is no state {}", state);
    return state == error_state ? QueueState::error : static_cast<QueueState>(state);
}

// The command must name the queue's state, or the one that it was last given. A queue that has
// failed must be reset before it is ready again. mlx5_ib leaves a QP's SQ in reset until RTS, and
// expects to move it from there to any state.
template <typename Queue>
void change_state(WorkQueueObject<Queue>& object, const Command& command) {
    const QueueState named = state_in(command, queue::named_state);
    const QueueState next = state_in(command, queue::state);
    const QueueState now = object.queue->state();
    refuse_unless(named == now || named == object.commanded, bad_resource_state,
                  "the queue is not in the state that the command names");
    refuse_unless(now != QueueState::error || next != QueueState::ready, bad_resource_state,
                  "a queue goes from error to ready only through reset");
    refuse_unless(
        now != QueueState::reset || next == QueueState::ready || std::is_same_v<Queue, SendQueue>,
        bad_resource_state, "an RQ goes from reset only to ready");
    object.commanded = next;
    object.has_been_ready |= next == QueueState::ready;
    object.queue->set_state(next);
}

void modify_rq(Hca& hca, Command& command) {
    Rq& rq = *hca.rqs.at(command.get(object_number));
    const uint64_t mask = command.get(queue::modify_mask);
    require_modelled(
        (mask & ~uint64_t{rqc::modify_vlan | rqc::modify_crc | rqc::modify_counter}) == 0,
        "such change of an RQ");
    auto counter =
        (mask & rqc::modify_counter) != 0 ? q_counter_of(hca, command) : rq.queue->out_of_buffer;
    change_state(rq, command);
    rq.queue->out_of_buffer = std::move(counter);
    if ((mask & rqc::modify_vlan) != 0) {
        rq.queue->options.strips_vlan = !command.has(rqc::keeps_vlan);
    }
    if ((mask & rqc::modify_crc) != 0) {
        rq.queue->options.keeps_crc = command.has(rqc::keeps_crc);
    }
}

void modify_sq(Hca& hca, Command& command) {
    require_modelled(!command.has(queue::modify_mask), "rate limits");
    change_state(*hca.sqs.at(command.get(object_number)), command);
}

template <auto table>
void query_state(Hca& hca, Command& command) {
    const QueueState state = (hca.*table).at(command.get(object_number))->queue->state();
    command.set(queue::state,
                state == QueueState::error ? error_state : static_cast<unsigned>(state));
}

constexpr BitField tis_domain{0x128, 24};

void create_tis(Hca& hca, Command& command) {
    const uint32_t domain = command.get(tis_domain.in(queue::start));
    command.set(object_number, hca.add(hca.tises, command, {{{hca.domains.at(domain)}}, domain}));
}

void query_tis(Hca& hca, Command& command) {
    command.set(tis_domain.in(0x80), hca.tises.at(command.get(object_number))->domain);
}

constexpr auto handlers = std::to_array<Handler>({
    {0x400, "CREATE_CQ", create_cq},
    {0x401, "DESTROY_CQ", destroy<&Hca::cqs>},
    {0x403, "MODIFY_CQ", modify_cq},
    {0x904, "CREATE_SQ", create_sq},
    {0x905, "MODIFY_SQ", modify_sq},
    {0x906, "DESTROY_SQ", destroy<&Hca::sqs>},
    {0x907, "QUERY_SQ", query_state<&Hca::sqs>},
    {0x908, "CREATE_RQ", create_rq},
    {0x909, "MODIFY_RQ", modify_rq},
    {0x90a, "DESTROY_RQ", destroy<&Hca::rqs>},
    {0x90b, "QUERY_RQ", query_state<&Hca::rqs>},
    {0x912, "CREATE_TIS", create_tis},
    {0x914, "DESTROY_TIS", destroy<&Hca::tises>},
    {0x915, "QUERY_TIS", query_tis},
});

}  // namespace

std::span<const Handler> queue_commands() {
    return handlers;
}

}  // namespace mlxq::sim::firmware
