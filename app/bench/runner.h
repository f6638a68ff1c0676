// Runs workers on the software card, and collects their answers to requests.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "matrix.h"
#include "protocol.h"

namespace mlxq::bench {

struct Trial {
    std::string label;  // For the progress display.
    Card card;
    Request request;
    Answer answer;
    std::filesystem::path dump;  // Callgrind's file, for Task::count.
};

// Trials of one task. A trial that several cells need is run once.
class TrialSet {
public:
    // Returns the trial's index.
    size_t add(const std::string& label, const Card& card, const Request& request);

    // Gives every trial an answer, which may be an error. Callgrind's files go to `scratch`.
    void run(const std::string& activity, unsigned processes, const std::filesystem::path& scratch);

    const Trial& operator[](size_t index) const { return trials_.at(index); }

private:
    std::vector<Trial> trials_;
};

}  // namespace mlxq::bench
