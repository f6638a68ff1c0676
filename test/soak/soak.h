#pragma once

#include <random>
#include <string>
#include <vector>

#include "card.h"
#include "frames.h"
#include "port.h"

namespace mlxq::soak {

// Forwards frames through one port of the stepped card under random faults. Throws at the first
// thing that is amiss.
class Soak {
public:
    Soak(const bench::Driver& driver, const bench::Workload& workload, uint64_t seed);

    // Returns a line that says what became of the frames.
    std::string run(uint64_t frames);

private:
    unsigned roll(unsigned below) { return dice_() % below; }

    void make_backlogs();
    void suffer_until(uint64_t frames);
    void begin_fault();
    void end_faults();
    void settle();
    void turn(unsigned arrivals);
    void move_frames(unsigned arrivals);
    void capture_sent();
    void forward(uint16_t queue);
    void check_recovered();
    std::string check_accounts() const;

    bench::Workload workload_;
    bench::Port port_;
    Frames frames_;
    std::mt19937_64 dice_;
    const bench::card::Frames card_before_ = bench::card::frames();
    std::vector<rte_mbuf*> hoard_;  // Kept from the driver, to empty its pool.
    uint64_t faults_ = 0;
    uint64_t received_ = 0;
    uint64_t accepted_ = 0;
};

}  // namespace mlxq::soak
