#pragma once

#include "common/card_port.h"
#include "common/mellanox/hcr/hca.h"
#include "common/mellanox/hcr/mad.h"

namespace rdmapmd::mellanox {

// An InfiniBand port. The subnet manager (SM) configures it through the subnet management agent (SMA) in the
// firmware, which the driver reaches with MAD_IFC. Only the port's first GID is offered.
class InfinibandPort final : public CardPort {
 public:
  // No QP may exist yet.
  InfinibandPort(Hca& hca, uint32_t port_number);

  // Issues INIT_PORT, which lets the link come up. QP0 must be ready to receive.
  [[nodiscard]] std::unique_ptr<ScopedCommand> start();
  // Passes a received MAD to the firmware's SMA or performance agent (PMA), and returns the response
  // (mlx4_MAD_IFC, mthca_MAD_IFC). Throws Failure if the firmware has none.
  Smp process_mad(const Smp& request, const ibv_wc& wc);
  PortCounters counters();
  // The next poll_changes() reports that the SM has asked its clients to register again.
  void on_client_reregister() { must_reregister_ = true; }
  // These two use the cached values, and issue no command.
  [[nodiscard]] ibv_port_attr attributes() const { return cached().attributes; }
  [[nodiscard]] uint8_t sl_to_vl(uint8_t sl) const { return cached().sl2vl >> (60 - 4 * sl) & 0xf; }

  ibv_port_attr query() override { return refresh().attributes; }
  std::vector<ibv_event_type> poll_changes() override;
  [[nodiscard]] Result<ibv_gid_entry> gid(uint32_t index) const override;
  [[nodiscard]] std::vector<uint16_t> pkeys() const override { return cached().pkeys; }
  [[nodiscard]] __be64 node_guid() const override { return htobe64(node_info_.node_guid); }
  [[nodiscard]] ibv_mtu path_mtu() const override { return attributes().max_mtu; }
  [[nodiscard]] Result<> check(const ibv_ah_attr& address) const override;
  [[nodiscard]] Result<> check_path(const ibv_qp_attr& attributes) const override;
  [[nodiscard]] Result<wire::Address> mgid_of(const wire::Address& gid) const override;
  [[nodiscard]] bool owns(const wire::Address& ip) const override { return ip == cached().gid; }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override;
  [[nodiscard]] Result<cm::Path> path_back(const wire::Address& from) const override;
  [[nodiscard]] Result<cm::Path> path_of(const ibv_path_record& record) const override;

 private:
  struct Snapshot {
    ibv_port_attr attributes;
    wire::Address gid;
    std::vector<uint16_t> pkeys;
    uint64_t sl2vl = 0;
  };

  // Reads an attribute of this port from the firmware's agent.
  template <class Attribute>
  Attribute get(Smp request = {});
  Snapshot refresh();
  uint32_t configure();
  [[nodiscard]] Snapshot cached() const;
  [[nodiscard]] cm::Path make_path(const cm::LidAddress& route, const wire::Address& gid) const;

  Hca& hca_;
  const uint32_t cap_mask_;
  const NodeInfo node_info_;
  mutable std::mutex mutex_;
  Snapshot cached_{}, reported_{};  // the second is what poll_changes() last saw
  std::atomic<bool> must_reregister_ = false;
};

}  // namespace rdmapmd::mellanox
