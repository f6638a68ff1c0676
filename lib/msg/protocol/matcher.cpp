#include "matcher.h"

namespace mlxq::msg {
namespace {

// Up to this many are searched in order, and not indexed.
constexpr size_t few_receives = 8;
constexpr size_t few_messages = 16;

}  // namespace

Matcher::Key::Key(const Pattern& pattern)
    : tag(pattern.tag & ~pattern.ignore),
      ignore(pattern.ignore),
      source(pattern.source),
      channel(pattern.channel) {}

Matcher::Key::Key(const Shape& shape, const Envelope& envelope)
    : Key({shape.any_source ? any_peer : envelope.peer, envelope.label.tag, shape.ignore,
           envelope.label.channel}) {}

size_t Matcher::Hash::operator()(const Key& key) const noexcept {
    constexpr uint64_t golden = 0x9e3779b97f4a7c15;
    return key.tag + (key.ignore * golden + (uint64_t{key.source} << 8 | key.channel)) * golden;
}

void Matcher::post(Request& receive) {
    if (++posted_count_ <= few_receives && posted_shapes_.empty()) {
        few_posted_.append(receive, receive.pattern_link);
        return;
    }
    while (Request* older = few_posted_.front()) {
        index(*older);
    }
    index(receive);
}

void Matcher::unpost(Request& receive) {
    --posted_count_;
    receive.pattern_link.leave();
    if (!posted_shapes_.empty()) {
        unindex(receive);
    }
}

Request* Matcher::take_receive(const Envelope& envelope) {
    Request* oldest = posted_shapes_.empty() ? oldest_listed(envelope) : oldest_indexed(envelope);
    if (oldest != nullptr && !oldest->is_shared) {
        unpost(*oldest);
    }
    return oldest;
}

Request* Matcher::oldest_listed(const Envelope& envelope) {
    for (Request* next = few_posted_.front(); next != nullptr; next = next->pattern_link.next()) {
        ++steps_;
        if (Key(Shape(next->pattern), envelope) == Key(next->pattern)) {
            return next;
        }
    }
    return nullptr;
}

void Matcher::index(Request& receive) {
    receive.order = posts_++;
    posted_[Key(receive.pattern)].append(receive, receive.pattern_link);

    const Shape shape(receive.pattern);
    const auto use = std::ranges::find(posted_shapes_, shape, &std::pair<Shape, size_t>::first);
    ++(use != posted_shapes_.end() ? *use : posted_shapes_.emplace_back(shape, 0)).second;
}

void Matcher::unindex(Request& receive) {
    if (const auto queue = posted_.find(Key(receive.pattern)); queue->second.empty()) {
        posted_.erase(queue);
    }
    const auto use =
        std::ranges::find(posted_shapes_, Shape(receive.pattern), &std::pair<Shape, size_t>::first);
    if (--use->second == 0) {
        posted_shapes_.erase(use);
    }
}

Request* Matcher::oldest_indexed(const Envelope& envelope) {
    Request* oldest = nullptr;
    for (const auto& [shape, count] : posted_shapes_) {
        ++steps_;
        if (const auto queue = posted_.find(Key(shape, envelope)); queue != posted_.end()) {
            Request* first = queue->second.front();
            oldest = oldest == nullptr || first->order < oldest->order ? first : oldest;
        }
    }
    return oldest;
}

void Matcher::index(Arrival& arrival, size_t number) {
    ++steps_;
    indexed_[Key(indexed_shapes_[number], arrival.envelope)].append(arrival,
                                                                    arrival.index_links[number]);
}

void Matcher::add(Arrival& arrival) {
    unexpected_.append(arrival, arrival.link);
    ++unexpected_count_;
    for (size_t number = 0; number < indexed_shapes_.size(); ++number) {
        index(arrival, number);
    }
}

void Matcher::remove(Arrival& arrival) {
    arrival.link.leave();
    for (size_t number = 0; number < indexed_shapes_.size(); ++number) {
        arrival.index_links[number].leave();
        const auto queue = indexed_.find(Key(indexed_shapes_[number], arrival.envelope));
        if (queue->second.empty()) {
            indexed_.erase(queue);
        }
    }
    if (--unexpected_count_ == 0) {
        indexed_shapes_.clear();
    }
}

Arrival* Matcher::find(const Pattern& pattern) {
    const Shape shape(pattern);
    const Key key(pattern);
    const size_t number = std::ranges::find(indexed_shapes_, shape) - indexed_shapes_.begin();

    if (number == indexed_shapes_.size()) {
        // Messages are mostly received in order, so a shape gets an index only after a long search.
        const size_t patience = number < index_count ? few_messages : SIZE_MAX;
        Arrival* arrival = unexpected_.front();
        for (size_t seen = 0; seen < patience; ++seen, ++steps_, arrival = arrival->link.next()) {
            if (arrival == nullptr || Key(shape, arrival->envelope) == key) {
                return arrival;
            }
        }
        indexed_shapes_.push_back(shape);
        for (arrival = unexpected_.front(); arrival != nullptr; arrival = arrival->link.next()) {
            index(*arrival, number);
        }
    }
    ++steps_;
    const auto queue = indexed_.find(key);
    return queue != indexed_.end() ? queue->second.front() : nullptr;
}

}  // namespace mlxq::msg
