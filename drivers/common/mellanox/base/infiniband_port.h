#pragma once

#include "common/mellanox/base/port.h"
#include "common/mellanox/base/subnet.h"

namespace rdmapmd::mellanox {

// A port that a subnet manager configures, through the agent in the card's firmware. It offers its first GID
// alone.
class InfinibandPort final : public Port {
 public:
  InfinibandPort(Hca& hca, uint32_t own_number);

  // Lets the link come up. QP 0 must be ready.
  [[nodiscard]] std::unique_ptr<Lease> start();
  // Hands the agent a request that came in as `wc` says. Throws Failure where it has no answer.
  Smp answer(const Smp& request, const ibv_wc& wc);
  PortCounters counters();
  // As it was last seen.
  [[nodiscard]] ibv_port_attr attributes() const { return seen().attributes; }
  [[nodiscard]] uint8_t lane_of(uint8_t level) const { return seen().lanes >> (60 - 4 * level) & 0xf; }

  ibv_port_attr query() override { return look().attributes; }
  std::vector<ibv_event_type> news() override;
  [[nodiscard]] Result<ibv_gid_entry> gid(uint32_t index) const override;
  [[nodiscard]] std::vector<uint16_t> pkeys() const override { return seen().pkeys; }
  [[nodiscard]] __be64 node_guid() const override { return htobe64(node_.node_guid); }
  [[nodiscard]] ibv_mtu path_mtu() const override { return attributes().max_mtu; }
  [[nodiscard]] Result<> check(const ibv_ah_attr& address) const override;
  [[nodiscard]] Result<> check_path(const ibv_qp_attr& attributes) const override;
  [[nodiscard]] Result<wire::Address> group_of(const wire::Address& gid) const override;
  [[nodiscard]] bool owns(const wire::Address& ip) const override { return ip == seen().gid; }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override;
  [[nodiscard]] Result<cm::Path> path_back(const wire::Address& from) const override;
  [[nodiscard]] Result<cm::Path> path_of(const ibv_path_record& record) const override;

 private:
  struct Setup {
    ibv_port_attr attributes;
    wire::Address gid;
    std::vector<uint16_t> pkeys;
    uint64_t lanes = 0;
  };

  template <class Attribute>
  Attribute ask(Smp request = {});
  Setup look();
  [[nodiscard]] Setup seen() const;
  [[nodiscard]] cm::Path path_along(const cm::LidAddress& route, const wire::Address& gid) const;

  Hca& hca_;
  const NodeInfo node_;
  mutable std::mutex mutex_;
  Setup seen_{}, reported_{};
  std::atomic<bool> must_reregister_ = false;
};

}  // namespace rdmapmd::mellanox
