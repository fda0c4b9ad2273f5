// An intrusive list: queueing allocates nothing, and a member that is destroyed leaves by itself.
#pragma once

#include <utility>

#include "support/non_movable.h"

namespace rdmapmd {

template <class T>
class List;

// T derives from ListNode<T>, and is in one List<T> at most.
template <class T>
class ListNode : NonMovable {
 public:
  ListNode() = default;
  ~ListNode() { unlink(); }

  [[nodiscard]] bool linked() const { return next_ != this; }

  void unlink() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  friend class List<T>;
  ListNode* previous_ = this;
  ListNode* next_ = this;
};

template <class T>
class List {
 public:
  [[nodiscard]] bool empty() const { return !ends_.linked(); }
  [[nodiscard]] T& front() const { return static_cast<T&>(*ends_.next_); }

  // A member keeps its place.
  void push_back(ListNode<T>& node) {
    if (node.linked()) return;
    node.previous_ = ends_.previous_;
    node.next_ = &ends_;
    ends_.previous_->next_ = &node;
    ends_.previous_ = &node;
  }

  // Joins the two rings, and takes the other's ends out.
  void take_all_of(List& other) {
    std::swap(ends_.previous_->next_, other.ends_.previous_->next_);
    std::swap(ends_.previous_, other.ends_.previous_);
    other.ends_.unlink();
  }

  template <class Visit>
  void for_each(Visit visit) {
    for (ListNode<T>* node = ends_.next_; node != &ends_; node = node->next_) visit(static_cast<T&>(*node));
  }

 private:
  ListNode<T> ends_;
};

// For a second list, or where T cannot derive from ListNode<T>.
template <class T>
struct ListItem : ListNode<ListItem<T>> {
  ListItem(T& own, List<ListItem>& list) : member(own) { list.push_back(*this); }

  T& member;
};

}  // namespace rdmapmd
