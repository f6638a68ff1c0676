// The commands that bring a function up and down, and those for its memory and events.
#include "firmware/hca.h"
#include "kernel/sysfs.h"

namespace mlxq::sim::firmware {
namespace {

using enum Status;

// In CREATE_EQ and CREATE_MKEY, the object's context starts here, and the page list at its end.
constexpr unsigned context = 0x80;
constexpr unsigned page_list = 0x880;

template <Hca::Stage stage>
void enter(Hca& hca, Command& /*command*/) {
    hca.stage = stage;
}

void enable_hca(Hca& hca, Command& /*command*/) {
    hca.card = run().card_as_staged(hca.port.index());
    hca.stage = Hca::Stage::enabled;
}

void disable_hca(Hca& hca, Command& /*command*/) {
    hca.clear(/*forgiven=*/false);
}

// The ISSI is the version of the command interface.
void query_issi(Hca& /*hca*/, Command& command) {
    command.set({0x360, 32}, 1U << 1);
}

void query_adapter(Hca& /*hca*/, Command& command) {
    constexpr unsigned ieee_vendor_id = 0x0002c9;
    command.set(BitField{0xc8, 24}.in(context), ieee_vendor_id);
    command.copy(context + 0x780, {reinterpret_cast<const uint8_t*>(board_id), strlen(board_id)});
}

void create_eq(Hca& hca, Command& command) {
    const uint32_t log_size = command.get(BitField{0x63, 5}.in(context));
    const uint32_t uar = command.get(BitField{0x68, 24}.in(context));
    const unsigned vector = command.get(BitField{0xb4, 12}.in(context));
    const unsigned log_page_size =
        command.get(BitField{0xc3, 5}.in(context)) + GuestMemory::log_small_page;
    refuse_unless(vector < interrupt_vectors, bad_parameter, "there is no MSI-X vector {}", vector);
    const Pages pages =
        hca.memory.page_list(command, page_list, log_page_size, 0, Eqe::size << log_size);
    EventQueue eq({pages, 1U << log_size, Eqe::size, nullptr}, command.get({0x2c0, 64}),
                  [&hca, vector] { hca.interrupt(vector); });
    eq.uar = hca.uars.at(uar);
    eq.uar_number = uar;
    command.set(object_number, hca.add(hca.eqs, command, std::move(eq)));
}

// An lkey is | mkey index, 24 bits | a byte that the driver chooses |.
void create_mkey(Hca& hca, Command& command) {
    const auto get = [&](BitField field) { return command.get(field.in(context)); };
    enum AccessMode : uint8_t { physical, translated };
    const unsigned mode = get({0x3, 3}) << 2 | get({0x16, 2});
    const bool is_free = get({0x1, 1}) != 0;
    const bool is_in_umem = command.has({0x61, 1});
    require_modelled(mode <= translated && !is_free && !is_in_umem, "indirect or empty mkeys");
    Range addresses{get({0x80, 64}), get({0xc0, 64})};
    Pages pages = hca.memory.whole();
    if (mode == translated) {
        const unsigned log_page_size = get({0x1db, 5});
        pages =
            hca.memory.page_list(command, page_list, log_page_size,
                                 addresses.start % (uint64_t{1} << log_page_size), addresses.size);
    } else {
        require_modelled(get({0x60, 1}) != 0, "physical mkeys for part of the memory");
        addresses = {0, hca.memory.size()};
    }
    const Mkey mkey{hca.pds.at(get({0x68, 24})),
                    static_cast<uint32_t>(hca.mkeys.next_number() << 8 | get({0x38, 8}))};
    command.set(object_number, hca.add(hca.mkeys, command, mkey));
    mkey.pd->add(mkey.lkey, pages, addresses, /*writable=*/get({0x14, 1}) != 0);
}

void destroy_mkey(Hca& hca, Command& command) {
    const auto mkey = hca.mkeys.remove(command.get(object_number));
    mkey->pd->remove(mkey->lkey);
}

void create_uctx(Hca& hca, Command& command) {
    refuse_unless(hca.offers_devx(), bad_opcode, "the card does not offer DevX");
    command.set(object_number, hca.add(hca.contexts, command));
}

void create_umem(Hca& hca, Command& command) {
    const unsigned log_page_size =
        command.get(BitField{0x9b, 5}.in(context)) + GuestMemory::log_small_page;
    const uint64_t offset = command.get(BitField{0xa0, 32}.in(context));
    const uint64_t size = (command.get(BitField{0xc0, 64}.in(context)) << log_page_size) - offset;
    const Pages pages = hca.memory.page_list(command, context + 0x100, log_page_size, offset, size);
    command.set(object_number, hca.add(hca.umems, command, {pages, size}));
}

// mlx5_ib keeps a QP for writing MRs' page lists, which it never uses on this card.
void create_qp(Hca& hca, Command& command) {
    constexpr unsigned for_umr = 0xc;
    require_modelled(command.get({0xc8, 8}) == for_umr, "QPs but those for raw packets");
    allocate<&Hca::idle>(hca, command);
}

void modify_qp(Hca& hca, Command& command) {
    hca.idle.at(command.get(object_number));
}

constexpr auto handlers = std::to_array<Handler>({
    {0x100, "QUERY_HCA_CAP", query_capabilities},
    {0x101, "QUERY_ADAPTER", query_adapter},
    {0x102, "INIT_HCA", enter<Hca::Stage::initialised>},
    {0x103, "TEARDOWN_HCA", enter<Hca::Stage::enabled>},
    {0x104, "ENABLE_HCA", enable_hca},
    {0x105, "DISABLE_HCA", disable_hca},
    // The model needs no pages of the host for its own use.
    {0x107, "QUERY_PAGES", accept},
    {0x108, "MANAGE_PAGES", accept},
    {0x109, "SET_HCA_CAP", accept},
    {0x10a, "QUERY_ISSI", query_issi},
    {0x10b, "SET_ISSI", accept},
    {0x200, "CREATE_MKEY", create_mkey},
    {0x202, "DESTROY_MKEY", destroy_mkey},
    {0x301, "CREATE_EQ", create_eq},
    {0x302, "DESTROY_EQ", destroy<&Hca::eqs>},
    {0x500, "CREATE_QP", create_qp},
    {0x501, "DESTROY_QP", destroy<&Hca::idle>},
    {0x502, "RST2INIT_QP", modify_qp},
    {0x503, "INIT2RTR_QP", modify_qp},
    {0x504, "RTR2RTS_QP", modify_qp},
    {0x50a, "2RST_QP", modify_qp},
    {0x705, "CREATE_XRC_SRQ", allocate<&Hca::idle>},
    {0x706, "DESTROY_XRC_SRQ", destroy<&Hca::idle>},
    {0x800, "ALLOC_PD", allocate<&Hca::pds>},
    {0x801, "DEALLOC_PD", destroy<&Hca::pds>},
    {0x802, "ALLOC_UAR", allocate<&Hca::uars>},
    {0x803, "DEALLOC_UAR", destroy<&Hca::uars>},
    {0x80d, "NOP", accept},
    {0x80e, "ALLOC_XRCD", allocate<&Hca::idle>},
    {0x80f, "DEALLOC_XRCD", destroy<&Hca::idle>},
    {0x816, "ALLOC_TRANSPORT_DOMAIN", allocate<&Hca::domains>},
    {0x817, "DEALLOC_TRANSPORT_DOMAIN", destroy<&Hca::domains>},
    {0x90c, "CREATE_RMP", allocate<&Hca::idle>},
    {0x90e, "DESTROY_RMP", destroy<&Hca::idle>},
    {0xa04, "CREATE_UCTX", create_uctx},
    {0xa06, "DESTROY_UCTX", destroy<&Hca::contexts>},
    {0xa08, "CREATE_UMEM", create_umem},
    {0xa0a, "DESTROY_UMEM", destroy<&Hca::umems>},
});

}  // namespace

std::span<const Handler> device_commands() {
    return handlers;
}

}  // namespace mlxq::sim::firmware
