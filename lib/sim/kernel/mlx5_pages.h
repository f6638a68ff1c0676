#pragma once

#include "kernel/driver.h"

namespace mlxq::sim {

// An mlx5 context's doorbell pages (UARs). Since Linux 5.7, libmlx5 asks for each as it needs one,
// and tells the kernel which page a queue is to use. Before, the context got them all when it was
// opened, and the kernel chose each queue's register.
class Mlx5Pages {
public:
    Mlx5Pages(const Hardware& hardware, std::vector<Doorbell>& doorbells)
        : hardware_(hardware), doorbells_(doorbells) {}

    void give_on_request();
    // Returns the number of registers, which fill whole pages.
    uint32_t give_all(uint32_t registers, uint32_t dedicated);

    bool on_request() const { return on_request_; }
    size_t used() const;

    void allocate(const Method& method);
    void destroy(const Method& method);

    // Finds a page's doorbell by the page ID that allocate() returned.
    Doorbell& named(uint32_t number);

    struct Choice {
        Doorbell& doorbell;
        uint32_t register_number;
    };
    Choice choose();

private:
    uint8_t* ledger() const { return hardware_.page(Hardware::ledger_page); }
    bool is_allocated(uint64_t page) const;
    std::vector<uint32_t*> words_of(size_t page, size_t index) const;

    const Hardware& hardware_;
    // There is one for each page if pages are allocated on request, and otherwise one for each
    // register.
    std::vector<Doorbell>& doorbells_;
    bool on_request_ = false;
    uint32_t first_dedicated_ = 0;
};

}  // namespace mlxq::sim
