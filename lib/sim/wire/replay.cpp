#include <fcntl.h>

#include "file.h"
#include "wire/playback.h"
#include "wire/spool.h"

namespace mlxq::sim {
namespace {

using namespace std::chrono_literals;

// Plays the port's inbound spool, once or in laps.
class Replay : public Playback {
public:
    Replay(unsigned port, const File& spool) : Playback(port, 10ms), spool_(spool, spool.size()) {}

private:
    Bytes frame(uint64_t number) override { return seek(number).frame; }

    Duration time_of(uint64_t number) override {
        const uint64_t laps = number / input().lap_frames;
        return Duration(laps * input().lap_nanoseconds + seek(number).nanoseconds);
    }

    SpoolRecord seek(uint64_t number) {
        const uint64_t wanted = number % input().lap_frames;
        if (wanted < index_) {
            index_ = offset_ = 0;
        }
        for (; index_ < wanted; ++index_) {
            offset_ += current().size();
        }
        return current();
    }

    SpoolRecord current() const {
        return first_record(Bytes(spool_.data(), spool_.size()).subspan(offset_))
            .value_or(SpoolRecord{});
    }

    Mapping spool_;
    uint64_t index_ = 0;  // Of the record at `offset_`.
    size_t offset_ = 0;
};

}  // namespace

std::unique_ptr<Wire> make_replay(unsigned port, const std::string& directory) {
    return std::make_unique<Replay>(
        port, File::open(directory + inbound_file + std::to_string(port), O_RDWR));
}

}  // namespace mlxq::sim
