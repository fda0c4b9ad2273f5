#pragma once

#include <optional>

#include "roce/shm/inbox.h"
#include "roce/shm/wake_socket.h"

namespace rdmapmd::roce {

// A poll group's membership of a shared-memory device: its slot, its inbox, and the two sockets that are
// named after its id.
class Member : NonMovable {
 public:
  // `device` has the fields of the description that all groups of the process share. Throws Failure.
  Member(const Directory& own_directory, GroupTable& own_table, const Inbox::Description& device,
         bool is_lead);
  ~Member();

  // True in a forked child, where all this belongs to the parent and must not be used.
  [[nodiscard]] bool inherited() const { return fork_generation_ != fork_generation(); }
  [[nodiscard]] GroupId id() const { return owner_.id; }
  [[nodiscard]] Inbox& inbox() const { return segment_->as<Inbox>(); }
  [[nodiscard]] const WakeSocket& wake_socket() const { return *wake_socket_; }
  // The member must outlive the result.
  NumberSpace number_space();
  // Any thread may call this.
  void wake() const { std::ignore = wake_socket_->wake({id(), wake_secret_}); }
  // Accepts and closes the connections that are queued on the listener. Live peers then reconnect.
  void close_watchers() const;

  const Directory& directory;
  GroupTable& table;

 private:
  const unsigned fork_generation_ = fork_generation();
  const uint32_t wake_secret_;
  const std::unique_ptr<Segment> segment_;
  std::optional<WakeSocket> wake_socket_;
  // Peers connect to this and are never accepted, which costs us nothing. They get a hang-up when we are
  // gone.
  FileDescriptor listener_;
  GroupTable::Owner owner_{};
};

}  // namespace rdmapmd::roce
