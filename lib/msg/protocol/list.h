// A list whose members carry their own links, so that joining and leaving allocate nothing.
#pragma once

namespace mlxq::msg {

template <typename Item>
class List;

template <typename Item>
class Link {
public:
    Link() = default;
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link() { leave(); }

    bool is_listed() const { return next_ != this; }
    // Null at the end of the list.
    Item* next() const { return next_->item_; }
    void leave() {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        previous_ = next_ = this;
    }

private:
    friend class List<Item>;
    Link* previous_ = this;
    Link* next_ = this;
    Item* item_ = nullptr;
};

template <typename Item>
class List {
public:
    bool empty() const { return !head_.is_listed(); }
    // Null if it is empty.
    Item* front() const { return head_.next(); }

    // Takes the link out of any list that it was in.
    void append(Item& item, Link<Item>& link) {
        link.leave();
        link.item_ = &item;
        link.previous_ = head_.previous_;
        link.next_ = &head_;
        head_.previous_->next_ = &link;
        head_.previous_ = &link;
    }

private:
    Link<Item> head_;
};

}  // namespace mlxq::msg
