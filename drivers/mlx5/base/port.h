#pragma once

#include "common/roce_port.h"
#include "mlx5/base/send_wqe.h"

namespace rdmapmd::mlx5 {

// Linux never gives the card a MAC address of zeros. So packets for a next hop that has not answered ARP go
// to an address that is reserved for documentation (RFC 7042), and time out.
inline wire::Mac mac_or_discard(const wire::Mac& next_hop) {
  return next_hop != wire::Mac{} ? next_hop : wire::Mac{0x00, 0x00, 0x5e, 0x00, 0x53, 0x00};
}

// The function's vport, which the constructor starts as mlx5e_nic_enable and mlx5_enable_eth do:
// 1. The MTU of the port and of the vport.
// 2. The vport's lists of MAC addresses and VLANs, and on a PF the L2 table.
// 3. RoCE and loopback in the vport context, and SET_ROCE_ADDRESS for each GID.
// 4. On a PF, the port's administrative state.
class Port final : public RocePort {
 public:
  // Keeps a multicast MAC address in the vport's list while it exists.
  class MulticastMac : rdmapmd::NonMovable {
   public:
    MulticastMac(Port& port, const wire::Mac& address);
    ~MulticastMac();

   private:
    Port& port_;
    const uint64_t address_;
  };

  Port(Hca& hca, RoceSettings wanted);

  ibv_port_attr query() override;

  // The fields of a UD WQE and of a QP's path that follow from `address`.
  [[nodiscard]] AddressSegment address_segment(const ibv_ah_attr& address) const;
  [[nodiscard]] uint8_t rate_code(uint8_t static_rate) const;
  [[nodiscard]] uint16_t udp_source_port(uint32_t flow_label) const;
  // The longest frame that the port can receive, at its maximum MTU.
  [[nodiscard]] uint32_t max_frame_size() const { return max_frame_size_; }
  // The min_wqe_inline_mode of an SQ's context: which of a frame's headers must be inline in its WQE.
  [[nodiscard]] uint32_t inline_mode() const;

 private:
  uint32_t set_mtu();
  void set_address_filters();
  void enable_roce();

  Hca& hca_;
  const uint32_t max_frame_size_;
  std::optional<CommandPair<0x40>> l2_entry_;
  std::optional<CommandPair<0x200>> roce_enabled_;
  std::deque<CommandPair<0x30>> gids_;
  std::mutex mutex_;
  // The vport's list of multicast addresses, and how many users each has.
  std::vector<Be64> multicast_macs_;
  std::vector<uint32_t> multicast_users_;
};

}  // namespace rdmapmd::mlx5
