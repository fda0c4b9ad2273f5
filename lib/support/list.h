// An intrusive list: queueing allocates nothing, and a member that is destroyed leaves by itself.
#pragma once

#include <utility>

#include "support/pinned.h"

namespace rdmapmd {

template <class T>
class List;

// T derives from Link<T>, and is in one List<T> at most.
template <class T>
class Link : Pinned {
 public:
  Link() = default;
  ~Link() { unlink(); }

  [[nodiscard]] bool linked() const { return next_ != this; }

  void unlink() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  friend class List<T>;
  Link* previous_ = this;
  Link* next_ = this;
};

template <class T>
class List {
 public:
  [[nodiscard]] bool empty() const { return !ends_.linked(); }
  [[nodiscard]] T& front() const { return static_cast<T&>(*ends_.next_); }

  // A member keeps its place.
  void push_back(Link<T>& link) {
    if (link.linked()) return;
    link.previous_ = ends_.previous_;
    link.next_ = &ends_;
    ends_.previous_->next_ = &link;
    ends_.previous_ = &link;
  }

  // Joins the two rings, and takes the other's ends out.
  void take_all_of(List& other) {
    std::swap(ends_.previous_->next_, other.ends_.previous_->next_);
    std::swap(ends_.previous_, other.ends_.previous_);
    other.ends_.unlink();
  }

  template <class Visit>
  void for_each(Visit visit) {
    for (Link<T>* link = ends_.next_; link != &ends_; link = link->next_) visit(static_cast<T&>(*link));
  }

 private:
  Link<T> ends_;
};

// For a second list, or where T cannot derive from Link<T>.
template <class T>
struct Entry : Link<Entry<T>> {
  Entry(T& own, List<Entry>& list) : member(own) { list.push_back(*this); }

  T& member;
};

}  // namespace rdmapmd
