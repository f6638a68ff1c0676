#include <fcntl.h>

#include <chrono>

#include "file.h"
#include "wire/spool.h"
#include "wire/wire.h"

namespace mlxq::sim {
namespace {

// Feeds the inbound spool to port 0, and appends what any port sends to the outbound one.
class Replay : public Wire {
public:
    Replay(const File& inbound, File outbound)
        : inbound_(inbound, inbound.size()), outbound_(std::move(outbound)) {}

    Pacing pacing() const override { return Pacing::lossless; }

    // Each frame is written at once, because a program may exit or crash as soon as it sees the
    // CQE.
    bool send(unsigned /*port*/, Bytes frame) override {
        const auto now = std::chrono::system_clock::now().time_since_epoch();
        return append_record(outbound_.get(), now / std::chrono::microseconds(1), frame);
    }

    Bytes peek(unsigned port) override {
        const auto record = next();
        return port == 0 && record ? record->frame : Bytes();
    }

    void pop(unsigned /*port*/) override {
        if (const auto record = next()) {
            run().replay_offset.add(static_cast<int64_t>(record->size));
            run().replayed.add();
        }
    }

private:
    std::optional<SpoolRecord> next() const {
        const Bytes spool(inbound_.data(), inbound_.size());
        return first_record(spool.subspan(std::min(spool.size(), run().replay_offset.value())));
    }

    Mapping inbound_;
    File outbound_;
};

}  // namespace

std::unique_ptr<Wire> make_replay(const std::string& directory) {
    return std::make_unique<Replay>(File::open(directory + inbound_file, O_RDWR),
                                    File::open(directory + outbound_file, O_WRONLY | O_APPEND));
}

}  // namespace mlxq::sim
