#pragma once

#include <map>
#include <memory>

#include "firmware/command.h"
#include "state.h"

namespace mlxq::sim::firmware {

// The firmware's objects of one kind. An object holds a reference to each one that it uses, which
// cannot be destroyed meanwhile. Numbers are not reused soon, so that a stale one is refused.
template <typename T>
class ObjectTable {
public:
    using Pointer = std::shared_ptr<T>;

    // Numbers run from `first` to just under `limit`.
    ObjectTable(const char* name, Object kind, uint32_t first, uint32_t limit)
        : name_(name), kind_(kind), first_(first), limit_(limit), next_(first) {}

    // The number that the next add() will give.
    uint32_t next_number() {
        refuse_unless(objects_.size() < limit_ - first_, Status::limit_exceeded,
                      "there is no room for another {}", name_);
        while (next_ == limit_ || objects_.contains(next_)) {
            next_ = next_ == limit_ ? first_ : next_ + 1;
        }
        return next_;
    }

    // `owner` is the DevX context that makes the object, if any.
    uint32_t add(Pointer object, std::shared_ptr<void> owner) {
        objects_[next_number()] = {std::move(object), std::move(owner)};
        run().objects[kind_].add();
        return next_++;
    }

    T* find(uint32_t number) const {
        const auto found = objects_.find(number);
        return found != objects_.end() ? found->second.object.get() : nullptr;
    }

    bool was_destroyed(uint32_t number) const {
        return number >= first_ && number < next_ && !objects_.contains(number);
    }

    const Pointer& at(uint32_t number) const {
        refuse_unless(objects_.contains(number), Status::bad_resource, "there is no {} {:#x}",
                      name_, number);
        return objects_.at(number).object;
    }

    Pointer remove(uint32_t number) {
        refuse_unless(at(number).use_count() == 1, Status::bad_resource_state,
                      "{} {:#x} is still in use", name_, number);
        run().objects[kind_].add(-1);
        return std::move(objects_.extract(number).mapped().object);
    }

    // Objects that are not `forgiven` stay in the report's `objects_left`.
    void clear(bool forgiven) {
        run().objects[kind_].add(forgiven ? -std::ssize(objects_) : 0);
        objects_.clear();
    }

    template <typename Visit>
    void for_each(Visit visit) const {
        for (const auto& [number, entry] : objects_) {
            visit(*entry.object);
        }
    }

private:
    struct Entry {
        Pointer object;
        std::shared_ptr<void> owner;
    };

    const char* name_;
    Object kind_;
    uint32_t first_;
    uint32_t limit_;
    uint32_t next_;
    std::map<uint32_t, Entry> objects_;
};

}  // namespace mlxq::sim::firmware
