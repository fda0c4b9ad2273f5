#pragma once

#include <list>

#include "roce/group.h"
#include "roce/shm/channel.h"
#include "roce/shm/directory.h"

namespace rdmapmd::roce {

// One poll group's channels to the others behind its device, in this process or another.
class ShmLink final : public Link {
 public:
  ShmLink(const Directory& directory, Group& group, Descriptor listener, Descriptor epoll);

  void poll(Time now) override;
  bool can_send(Time /*now*/) override { return !inherited(); }
  void send(std::span<const wire::Outgoing> packets, Time now) override;
  Wait prepare_wait(Time now) override;

  void look_for(const wire::Address& /*peer*/, Time /*now*/) override {}
  void connect(Path& path, const transport::Destination& peer, uint32_t peer_qp) override;
  Router::Way way_to(const transport::Destination& destination, uint32_t qp, uint32_t index,
                     Time now) override;

  Result<> join(const wire::Address& address) override;
  void leave(const wire::Address& address) override;

  Result<> claim(uint64_t service) override;
  void release(uint64_t service) override { services_.erase(service); }
  uint32_t management_qp(cm::Recipient recipient) override;

 private:
  struct Peer {
    std::optional<Outbound> channel;
    transport::Gate gate;
    Time full_since = transport::kNever;
    bool in_batch = false;
  };

  struct Members {
    std::vector<uint8_t> slots;
    Time expiry{};
  };

  [[nodiscard]] bool inherited() const { return generation_ != fork_generation(); }
  bool watch(int fd);
  void read_sockets(Time now);
  bool receive(Inbound& channel, uint32_t limit, Time now);
  void close(std::list<Inbound>::iterator channel);
  void write(const wire::Outgoing& packet, uint8_t slot);
  void write_to_members(const wire::Outgoing& packet, Time now);
  void reopen_gates(Time now);
  void show(const wire::Outgoing& packet) const;
  void show(const wire::Packet& packet) const;

  const Directory& directory_;
  Group& group_;
  Counters<LinkStat>& stats_;
  const wire::Station self_;
  const unsigned generation_ = fork_generation();
  Descriptor listener_;
  Descriptor epoll_;
  Time next_socket_check_{};
  std::list<Inbound> inbound_;
  std::array<Peer, config::kMaxGroups + 1> peers_;  // the last slot is nobody's
  std::vector<Peer*> in_batch_, full_;
  std::array<roce::Way, transport::Batch::kCapacity> datagram_ways_;
  std::array<wire::Address, transport::Batch::kCapacity> datagram_addresses_{};
  std::map<wire::Address, Descriptor> memberships_;
  std::map<wire::Address, Members> members_;
  std::map<uint64_t, std::pair<Descriptor, Descriptor>> services_;
};

}  // namespace rdmapmd::roce
