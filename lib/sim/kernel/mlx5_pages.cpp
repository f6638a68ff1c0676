// UAR allocation, modelled on drivers/infiniband/hw/mlx5 of Linux 6.1.
#include "kernel/mlx5_pages.h"

#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>
#include <unistd.h>

namespace mlxq::sim {
namespace {

// A UAR page has four BlueFlame registers from this offset, of which programs get the first two.
constexpr size_t first_register = 0x800;
constexpr uint32_t registers_per_page = 4;
constexpr uint32_t usable_per_page = 2;
constexpr size_t max_pages = Hardware::ledger_page - Hardware::first_doorbell_page;

// The firmware numbers the pages of all contexts together, so a context's never start at zero.
constexpr uint32_t first_number = 0x80;
// An mmap's page offset holds a command in bits 8 and up, and an index in bits 7:0. This command
// maps a page that was allocated on request.
constexpr size_t allocated_kind = 9;

}  // namespace

void Mlx5Pages::give_on_request() {
    on_request_ = true;
    doorbells_.reserve(max_pages);  // Queues point into the vector, so it must never move.
}

uint32_t Mlx5Pages::give_all(uint32_t registers, uint32_t dedicated) {
    const uint32_t total = round_up(registers, usable_per_page);
    require(dedicated < total);
    require(total / usable_per_page <= max_pages, ENOMEM);
    for (uint32_t index = 0; index < total; ++index) {
        doorbells_.emplace_back(words_of(index / usable_per_page, index % usable_per_page));
    }
    first_dedicated_ = total - dedicated;
    return total;
}

size_t Mlx5Pages::used() const {
    return doorbells_.size() / (on_request_ ? 1 : usable_per_page);
}

void Mlx5Pages::allocate(const Method& method) {
    require(on_request_ &&
                method.value(MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE) <= MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC,
            EOPNOTSUPP);
    const size_t page = std::find(ledger(), ledger() + max_pages, 0) - ledger();
    require(page < max_pages, ENOMEM);
    method.set_value(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, page);
    if (page == doorbells_.size()) {
        std::vector<uint32_t*> words = words_of(page, 0);
        std::ranges::copy(words_of(page, 1), std::back_inserter(words));
        doorbells_.emplace_back(std::move(words));
    }
    ledger()[page] = 1;

    const uint32_t size = Hardware::page_size();
    method.respond(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET,
                   uint64_t{allocated_kind << 8 | page} * size);
    method.respond(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, size);
    method.respond(MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, static_cast<uint32_t>(first_number + page));
}

void Mlx5Pages::destroy(const Method& method) {
    const uint64_t page = method.value(MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE);
    require(is_allocated(page), ENOENT);
    ledger()[page] = 0;
}

Doorbell& Mlx5Pages::named(uint32_t number) {
    const uint32_t page = number - first_number;
    require(is_allocated(page));
    return doorbells_[page];
}

// libmlx5 writes a dedicated register without a lock, so only the others are ever shared.
Mlx5Pages::Choice Mlx5Pages::choose() {
    require(!on_request_);
    const auto first = doorbells_.begin();
    auto chosen =
        std::ranges::find(first + first_dedicated_, doorbells_.end(), 0U, &Doorbell::users);
    if (chosen == doorbells_.end()) {
        chosen = std::ranges::min_element(first + (first_dedicated_ > 1 ? 1 : 0),
                                          first + first_dedicated_, {}, &Doorbell::users);
    }
    const uint32_t index = chosen - first;
    return {*chosen, index / usable_per_page * registers_per_page + index % usable_per_page};
}

std::vector<uint32_t*> Mlx5Pages::words_of(size_t page, size_t index) const {
    return blueflame_words(hardware_.page(Hardware::first_doorbell_page + page) + first_register +
                           index * Hardware::blueflame_size);
}

bool Mlx5Pages::is_allocated(uint64_t page) const {
    return on_request_ && page < max_pages && ledger()[page] != 0;
}

size_t mlx5_page_at(size_t offset, int register_file) {
    const size_t kind = offset >> 8;
    if (kind == MLX5_IB_MMAP_CORE_CLOCK) {
        return Hardware::clock_page;
    }
    // The register file reaches as far as the ledger only if pages are allocated on request.
    const size_t page = offset & 0xff;
    const auto entry = static_cast<off_t>(Hardware::ledger_page * Hardware::page_size() + page);
    if (uint8_t allocated = 0; pread(register_file, &allocated, 1, entry) == 1) {
        require(kind == allocated_kind && allocated != 0);
    } else {
        require(kind == MLX5_IB_MMAP_REGULAR_PAGE || kind == MLX5_IB_MMAP_WC_PAGE ||
                kind == MLX5_IB_MMAP_NC_PAGE);
    }
    return Hardware::first_doorbell_page + page;
}

}  // namespace mlxq::sim
