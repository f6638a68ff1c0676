#pragma once

#include "link_watch.h"
#include "queue/rx_queue.h"
#include "queue/tx_queue.h"
#include "shared_port.h"
#include "steering/steering.h"

namespace mlxq {

constexpr unsigned max_addresses = 128;

// A port, as the primary process has it: ethdev's process_private.
class Port {
public:
    Port(rte_eth_dev& dev, const Location& location, const Devargs& devargs);
    ~Port();

    static Port& of(const rte_eth_dev& dev) { return *static_cast<Port*>(dev.process_private); }

    Backend& backend() { return *backend_; }
    MrCache& mrs() { return mrs_; }
    Steering& steering() { return steering_; }
    RxQueue& rx_queue(uint16_t index);

    void configure();
    void start();
    void stop();
    void set_mtu(unsigned mtu);
    void set_rss(const RssConfig& wanted);  // Takes the nearest that the card has, with a warning.
    void set_reta(std::vector<uint16_t> table);

    void set_up_rx(uint16_t index, unsigned descriptors, int socket, const rte_eth_rxconf* options,
                   rte_mempool* pool);
    void set_up_tx(uint16_t index, unsigned descriptors, int socket, const rte_eth_txconf* options);
    void release(Direction direction, uint16_t index);
    void start_queue(Direction direction, uint16_t index);
    void stop_queue(Direction direction, uint16_t index);

    // These two are called from bursts, on any thread.
    void reset_queue(Direction direction, uint16_t index);
    MrRange register_buffer(uintptr_t address, uint32_t length);

    // Changes a copy of the filters, and puts it in force.
    template <typename Change>
    void change_filters(Change change) {
        Filters filters = steering_.filters();
        change(filters);
        steering_.set_filters(std::move(filters));
        update_slow_offloads();
    }

    // Tells the Rx rings whether the filters and rules now need VLAN filtering and marks.
    void update_slow_offloads(bool expects_marks = false);

private:
    Mac own_address() const;
    void require_present() const;
    RssKey configured_key() const;
    void spread_over_queues_set_up();
    std::vector<uint16_t> queues_set_up(Direction direction) const;
    void open_queues();
    void close_queues();
    void choose_bursts();
    void offer_interrupts();
    void bring_interface_up() const;
    void add_queue(std::unique_ptr<Queue> queue, Direction direction, uint16_t index,
                   unsigned descriptors, uint64_t offloads, bool deferred_start);
    std::unique_ptr<Queue>& queue(Direction direction, uint16_t index);
    uint8_t& queue_state(Direction direction, uint16_t index);

    rte_eth_dev& dev_;
    SharedPort& shared_;
    std::unique_ptr<Backend> backend_;
    MrCache mrs_;
    std::array<std::array<std::unique_ptr<Queue>, max_queues>, 2> queues_;  // By Direction.
    Steering steering_;
    // The queues that the default RETA was made for. It is empty once the program sets its own.
    std::vector<uint16_t> reta_made_for_;
    std::atomic<bool> warned_of_memory_ = false;
    InterruptHandle interrupts_{nullptr, rte_intr_instance_free};
    std::optional<LinkWatch> link_watch_;
};

}  // namespace mlxq
