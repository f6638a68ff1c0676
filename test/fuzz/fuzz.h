#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace mlxq::fuzz {

// Hands out a fuzzer's bytes as values, and zeros once they are used up.
class Input {
public:
    explicit Input(std::span<const uint8_t> bytes) : rest_(bytes) {}

    bool empty() const { return rest_.empty(); }

    std::vector<uint8_t> bytes(size_t size) {
        std::vector<uint8_t> taken(size);
        const size_t there = std::min(size, rest_.size());
        std::copy_n(rest_.begin(), there, taken.begin());
        rest_ = rest_.subspan(there);
        return taken;
    }

    template <typename T>
    T take() {
        T value{};
        std::ranges::copy(bytes(sizeof(T)), reinterpret_cast<uint8_t*>(&value));
        return value;
    }

    unsigned below(unsigned limit) { return take<uint8_t>() % limit; }
    bool one_in(unsigned count) { return below(count) == count - 1; }
    auto pick(const auto& choices) { return choices[below(std::size(choices))]; }

    // All that is left, as characters among whole words.
    std::string text(std::span<const char* const> words) {
        std::string text;
        while (!empty()) {
            text += one_in(4) ? std::string(1, take<char>()) : pick(words);
        }
        return text;
    }

private:
    std::span<const uint8_t> rest_;
};

// Aborts, which is how a fuzzer learns of a finding.
void expect(bool condition, const char* property);

// Starts EAL, once, with the driver that MLXQ_PLUGIN names.
void load_driver();

void devargs(Input& input);
void flows(Input& input);
void frames(Input& input);
void commands(Input& input);
void faults(Input& input);
void captures(Input& input);
void messages(Input& input);

}  // namespace mlxq::fuzz
