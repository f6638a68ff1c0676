// Pairs receives with messages, the oldest first on both sides. A pattern's shape is its set of
// wildcards: the ignored tag bits, and whether any source will do. For a given shape, a message has
// exactly one hash key. So a match costs one lookup for each shape in use, however many receives or
// messages wait. Short queues are searched in order instead, which is quicker.
#pragma once

#include <unordered_map>

#include "requests.h"

namespace mlxq::msg {

class Matcher {
public:
    void post(Request& receive);
    void unpost(Request& receive);
    // Unposts the receive that a message belongs to, if there is one. A shared one stays.
    Request* take_receive(const Envelope& envelope);

    void add(Arrival& arrival);
    void remove(Arrival& arrival);
    Arrival* find(const Pattern& pattern);

    size_t unexpected_count() const { return unexpected_count_; }
    // The number of receives, messages and shapes that have been examined.
    uint64_t steps() const { return steps_; }

private:
    struct Shape {
        uint64_t ignore;
        bool any_source;

        explicit Shape(const Pattern& pattern)
            : ignore(pattern.ignore), any_source(pattern.source == any_peer) {}
        bool operator==(const Shape&) const = default;
    };

    struct Key {
        uint64_t tag;
        uint64_t ignore;
        PeerId source;
        uint8_t channel;

        explicit Key(const Pattern& pattern);
        Key(const Shape& shape, const Envelope& envelope);
        bool operator==(const Key&) const = default;
    };

    struct Hash {
        size_t operator()(const Key& key) const noexcept;
    };

    void index(Request& receive);
    void unindex(Request& receive);
    Request* oldest_listed(const Envelope& envelope);
    Request* oldest_indexed(const Envelope& envelope);
    void index(Arrival& arrival, size_t number);

    // The posted receives are all in the list, or all in the index.
    size_t posted_count_ = 0;
    List<Request> few_posted_;
    std::unordered_map<Key, List<Request>, Hash> posted_;
    std::vector<std::pair<Shape, size_t>> posted_shapes_;  // With how many receives have each.
    uint64_t posts_ = 0;

    List<Arrival> unexpected_;
    size_t unexpected_count_ = 0;
    std::unordered_map<Key, List<Arrival>, Hash> indexed_;
    std::vector<Shape> indexed_shapes_;

    uint64_t steps_ = 0;
};

}  // namespace mlxq::msg
