#include "firmware/command_queue.h"

namespace mlxq::sim::firmware {
namespace {

// A slot holds the first 16 bytes of a command's input and of its output (the kernel's struct
// mlx5_cmd_layout). The rest of each is in a chain of mailboxes (mlx5_cmd_prot_block).
//
//   slot     0 type | 4 input length | 8 mailbox | 16 input | 32 output | 48 mailbox |
//            56 output length | 60 token | 63 bit 0: the card owns the slot
//   mailbox  0 data | 560 next mailbox | 568 its position in the chain | 573 token
struct Direction {
    size_t length;
    size_t head;
    size_t mailbox;
};
constexpr Direction input{4, 16, 8};
constexpr Direction output{56, 32, 48};
constexpr size_t head_size = 16;
constexpr size_t token = 60;
constexpr size_t owner = 63;

constexpr size_t mailbox_data = 512;
constexpr size_t mailbox_next = 560;
constexpr size_t mailbox_position = 568;
constexpr size_t mailbox_token = 573;
constexpr size_t mailbox_size = 576;

// The pieces of guest memory that make up the input or the output.
std::vector<std::span<uint8_t>> pieces(const GuestMemory& memory, uint8_t* slot,
                                       Direction direction) {
    size_t left = load_be32(slot + direction.length);
    refuse_unless(left >= sizeof(uint64_t) && left <= memory.size(), Status::bad_input_length,
                  "it has a length of {}", left);
    std::vector<std::span<uint8_t>> found{{slot + direction.head, std::min(left, head_size)}};
    const uint8_t* link = slot + direction.mailbox;
    while ((left -= found.back().size()) != 0) {
        uint8_t* mailbox = memory.at(be64toh(load<uint64_t>(link)), mailbox_size);
        refuse_unless(load_be32(mailbox + mailbox_position) == found.size() - 1 &&
                          mailbox[mailbox_token] == slot[token],
                      Status::bad_input_length, "mailbox {} is another's", found.size() - 1);
        found.emplace_back(mailbox, std::min(left, mailbox_data));
        link = mailbox + mailbox_next;
    }
    return found;
}

void run_command(Hca& hca, uint8_t* slot) {
    std::vector<uint8_t> request;
    for (const auto piece : pieces(hca.memory, slot, input)) {
        request.insert(request.end(), piece.begin(), piece.end());
    }
    const auto places = pieces(hca.memory, slot, output);
    Command command(std::move(request), load_be32(slot + output.length));
    hca.execute(command);
    const uint8_t* answer = command.output().data();
    for (const auto place : places) {
        std::memcpy(place.data(), answer, place.size());
        answer += place.size();
    }
    __atomic_store_n(slot + owner, 0, __ATOMIC_RELEASE);
}

}  // namespace

// The driver polls until it has made an EQ for commands, and again to destroy that.
void run_commands(Hca& hca, uint64_t queue, uint32_t slots) {
    const bool had_events = hca.queue_for(Eqe::Type::command) != nullptr;
    for (unsigned slot = 0; slot < 1U << log_command_slots; ++slot) {
        try {
            if ((slots >> slot & 1) != 0) {
                run_command(
                    hca, hca.memory.at(queue + (slot << log_command_size), 1U << log_command_size));
            }
        } catch (const Refusal& refusal) {
            violation("command_queue", "the command in slot {} is malformed: {}", slot,
                      refusal.reason);
        }
    }
    if (EventQueue* eq = hca.queue_for(Eqe::Type::command); eq != nullptr && had_events) {
        eq->post(Eqe::commands_done(slots));
    }
}

}  // namespace mlxq::sim::firmware
