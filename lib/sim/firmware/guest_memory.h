#pragma once

#include "card/memory.h"
#include "firmware/command.h"

namespace mlxq::sim::firmware {

// The guest's RAM, by bus address. There is no IOMMU, so that is the offset in one mapping.
class GuestMemory {
public:
    static constexpr unsigned log_small_page = 12;

    explicit GuestMemory(std::span<uint8_t> ram) : ram_(ram) {}

    Pages whole() const { return Pages(reinterpret_cast<uintptr_t>(ram_.data())); }
    uint64_t size() const { return ram_.size(); }

    uint8_t* at(uint64_t address, uint64_t length) const {
        refuse_unless(address <= size() && length <= size() - address, Status::bad_parameter,
                      "{} bytes at {:#x} are outside the guest's memory", length, address);
        return &ram_[address];
    }

    // Reads the page addresses with which a command ends, from bit `list` on. They must cover
    // `length` bytes from `offset`. The first and last page may be larger than the memory in use.
    Pages page_list(const Command& command, unsigned list, unsigned log_page_size, uint64_t offset,
                    uint64_t length) const {
        refuse_unless(log_page_size >= log_small_page && length != 0 && length <= size(),
                      Status::bad_parameter, "{} bytes in pages of 2^{}", length, log_page_size);
        const uint64_t page_size = uint64_t{1} << log_page_size;
        std::vector<uint8_t*> pages;
        for (uint64_t start = 0; start < offset + length; start += page_size, list += 64) {
            const uint64_t address = command.get({list, 64}) & ~permission_bits;
            refuse_unless(address % page_size == 0, Status::bad_parameter,
                          "page {:#x} is not aligned to its size, {:#x}", address, page_size);
            pages.push_back(at(address, std::min(page_size, offset + length - start)));
        }
        return Pages(std::move(pages), log_page_size).from(offset);
    }

private:
    static constexpr uint64_t permission_bits = 3;  // An MTT entry's read and write bits.

    std::span<uint8_t> ram_;
};

}  // namespace mlxq::sim::firmware
