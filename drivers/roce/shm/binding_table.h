#pragma once

#include <atomic>
#include <optional>

#include "cm/binding.h"
#include "roce/shm/directory.h"

namespace rdmapmd::roce {

// The CM bindings and multicast memberships of all of a device's poll groups, in memory that they share. An
// entry is valid while its owner's socket lives, so it expires when its process dies. There is no lock,
// because its holder could be stopped. This is one group's view, and it attaches the table at first use.
//
// Every call throws Failure.
class BindingTable : NonMovable {
 public:
  struct Entry {
    cm::Binding binding;
    uint32_t slot;
  };

  BindingTable(const Directory& directory, uint32_t slot) : directory_(directory), slot_(slot) {}

  // Adds an entry, which lasts as long as the returned claim. The claim must not outlive this object.
  cm::Claim add(const cm::Binding& binding);
  // Calls `visit` with each entry for the service that `is_wanted` accepts and whose owner lives, until it
  // returns true.
  using Test = std::function<bool(const Entry&)>;
  void search(uint64_t service, const Test& is_wanted, const Test& visit);

 private:
  struct Owner;
  struct Node;
  struct Shared;

  Shared& shared();
  [[nodiscard]] bool is_alive(uint32_t token) const;
  template <class Visit>
  Node* find_node(uint64_t service, Visit visit);
  Node& take_node(uint64_t service);

  const Directory& directory_;
  const uint32_t slot_;
  const unsigned fork_generation_ = fork_generation();
  std::unique_ptr<Segment> segment_;
  uint32_t token_ = 0;  // the number in the name of `socket_`
  uint32_t serial_ = 0;
  FileDescriptor socket_;
};

}  // namespace rdmapmd::roce
