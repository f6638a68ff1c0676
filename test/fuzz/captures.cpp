// The pcapng reader, on what the writer makes and on that with bytes changed.
#include <cstdlib>
#include <memory>
#include <stdexcept>

#include "fuzz.h"
#include "sim/pcapng.h"

namespace mlxq::fuzz {
namespace {

using Buffer = std::vector<uint8_t>;
using Frames = std::vector<std::pair<uint64_t, Buffer>>;  // Each with its time.

Buffer write_file(const Frames& frames) {
    constexpr unsigned ports = 2;
    char* data = nullptr;
    size_t size = 0;
    FILE* stream = open_memstream(&data, &size);
    sim::write_pcapng_header(stream, ports);
    for (const auto& [time, frame] : frames) {
        sim::write_pcapng_frame(stream, {time, frame, static_cast<unsigned>(time % ports)});
    }
    std::fclose(stream);
    Buffer file(data, data + size);
    std::free(data);
    return file;
}

Frames read_file(Buffer& file) {
    const std::unique_ptr<FILE, int (*)(FILE*)> stream(fmemopen(file.data(), file.size(), "r"),
                                                       std::fclose);
    sim::PcapngReader reader(stream.get());
    Frames frames;
    while (const auto frame = reader.next()) {
        expect(frame->bytes.size() < file.size(), "a frame that is in the file");
        frames.emplace_back(frame->nanoseconds, Buffer(frame->bytes.begin(), frame->bytes.end()));
    }
    return frames;
}

}  // namespace

void captures(Input& input) {
    Frames frames(input.below(4));
    for (auto& [time, frame] : frames) {
        time = uint64_t{input.take<uint8_t>()} << 53 | input.take<uint8_t>();
        frame = input.bytes(input.below(8));
    }
    Buffer file = write_file(frames);
    expect(read_file(file) == frames, "to read back what was written");

    file.resize(file.size() - (input.one_in(4) ? input.below(file.size()) : 0));
    while (!input.empty()) {
        const size_t place = input.take<uint16_t>() % file.size();
        file[place] = input.take<uint8_t>();
    }
    try {
        read_file(file);
    } catch (const std::runtime_error& refusal) {
        expect(refusal.what()[0] != '\0', "a reason");
    }
}

}  // namespace mlxq::fuzz
