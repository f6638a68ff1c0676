// Joins a port to a TAP interface, whose descriptor comes down from `mlxq sim`. A frame can be read
// from there only once, so whichever process reads it leaves a copy for the others.
#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/if_tun.h>

#include <algorithm>
#include <cstdio>

#include "file.h"
#include "wire/inbox.h"
#include "wire/wire.h"

namespace mlxq::sim {
namespace {

struct Label {
    uint64_t number;
    uint64_t size;
};

struct Frame {
    Label label;
    std::array<uint8_t, 1U << 16> bytes;
};

// The latest frames, each after its label, in a shared file. It never waits for a reader.
struct History {
    static constexpr size_t capacity = 4U << 20;

    void put(uint64_t position, const void* from, size_t size) {
        const size_t first = std::min(size, capacity - position % capacity);
        std::memcpy(&bytes[position % capacity], from, first);
        std::memcpy(bytes.data(), static_cast<const uint8_t*>(from) + first, size - first);
    }

    void get(uint64_t position, void* to, size_t size) const {
        const size_t first = std::min(size, capacity - position % capacity);
        std::memcpy(to, &bytes[position % capacity], first);
        std::memcpy(static_cast<uint8_t*>(to) + first, bytes.data(), size - first);
    }

    pthread_mutex_t reading_tap;
    uint64_t frames;
    std::atomic<uint64_t> end;
    std::array<uint8_t, capacity> bytes;
};

File open_history(unsigned port, const std::string& directory) {
    return File::open(fmt::format("{}/tap{}", directory, port), O_RDWR | O_CREAT);
}

class Tap : public Wire {
public:
    Tap(unsigned port, const File& history)
        : port_(port),
          mapping_(history, sizeof(History)),
          history_(*reinterpret_cast<History*>(mapping_.data())),
          position_(history_.end) {}

    bool send(unsigned /*port*/, Bytes frame) override {
        return write(descriptor(), frame.data(), frame.size()) == std::ssize(frame);
    }

    Bytes peek(unsigned /*port*/) override {
        if (frame_.label.size == 0 && position_ == history_.end) {
            read_tap();
        }
        if (frame_.label.size == 0 && position_ != history_.end) {
            read_history();
        }
        return {frame_.bytes.data(), frame_.label.size};
    }

    void pop(unsigned /*port*/) override { frame_.label.size = 0; }
    std::optional<uint64_t> number(unsigned /*port*/) const override { return frame_.label.number; }
    void skip_missed(unsigned /*port*/) override { position_ = history_.end; }

private:
    void read_tap() {
        const int error = pthread_mutex_trylock(&history_.reading_tap);
        if (error != 0 &&
            (error != EOWNERDEAD || pthread_mutex_consistent(&history_.reading_tap) != 0)) {
            return;
        }
        if (const ssize_t size = read(descriptor(), frame_.bytes.data(), frame_.bytes.size());
            size > 0) {
            frame_.label = {history_.frames++, static_cast<uint64_t>(size)};
            history_.put(history_.end, &frame_, sizeof(Label) + size);
            history_.end += sizeof(Label) + size;
            frame_.label.size = 0;  // Another process may have put an earlier frame there.
        }
        pthread_mutex_unlock(&history_.reading_tap);
    }

    void read_history() {
        history_.get(position_, &frame_.label, sizeof(Label));
        history_.get(position_ + sizeof(Label), frame_.bytes.data(),
                     std::min<size_t>(frame_.label.size, frame_.bytes.size()));
        // Unlike a load, this cannot be done before the copy is.
        if (history_.end.fetch_add(0) - position_ > History::capacity - sizeof(Frame)) {
            frame_.label.size = 0;  // It may have been overwritten.
            position_ = history_.end;
        } else {
            position_ += sizeof(Label) + frame_.label.size;
        }
    }

    int descriptor() {
        if (!descriptor_) {
            ifreq request{};
            descriptor_ = run().taps[port_];
            if (ioctl(*descriptor_, TUNGETIFF, &request) != 0) {
                std::fprintf(stderr,
                             "mlxq sim: port %u has no wire, as descriptor %d was closed on the "
                             "way to this program; start it directly or through a shell\n",
                             port_, *descriptor_);
                descriptor_ = -1;
            }
        }
        return *descriptor_;
    }

    unsigned port_;
    Mapping mapping_;
    History& history_;
    uint64_t position_;
    Frame frame_{};
    std::optional<int> descriptor_;
};

}  // namespace

void prepare_tap(unsigned port, const std::string& directory) {
    const File file = open_history(port, directory);
    file.allocate(0, sizeof(History));
    const Mapping mapping(file, sizeof(History));
    make_shared_mutex(reinterpret_cast<History*>(mapping.data())->reading_tap);
}

std::unique_ptr<Wire> make_tap(unsigned port, const std::string& directory) {
    return std::make_unique<Tap>(port, open_history(port, directory));
}

}  // namespace mlxq::sim
