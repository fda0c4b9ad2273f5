// The function's Ethernet port and its vport: the link, the MTUs, the filters and the table of RoCE
// addresses.
#pragma once

#include <set>

#include "models/connectx4/qp.h"

namespace rdmapmd::model::connectx4 {

class Port {
 public:
  static constexpr uint32_t kInlineL2 = 1;  // MLX5_INLINE_MODE_L2

  Port(Hca& hca, const Options& options, const bool& has_cable);

  // port.cpp
  // Follows the link, and reports its changes.
  void step();
  [[nodiscard]] bool has_roce() const { return options_.roce && !options_.infiniband; }
  [[nodiscard]] bool has_gid(const wire::Address& gid) const;
  // Adds the version and the VLAN tag, which are those of the path's GID. The path's SL is its priority.
  void finish_path(Path& path) const;
  void send_packet(const Path& path, const wire::TxPacket& packet);
  void send_frame(Bytes frame);
  // Returns nothing for a frame that is dropped. Only a RoCE packet for this function has a version.
  std::optional<RxFrame> accept(Bytes frame, bool is_from_cable);
  void count_qkey_violation() { ++qkey_violations_; }

  // port_registers.cpp. Returns false for a command that is not about the port.
  bool execute(Command& command);

  std::vector<Bytes> loopback;

 private:
  struct RoceAddress {
    wire::Address gid;
    wire::Mac mac;
    std::optional<uint16_t> vlan;
    unsigned version;
  };
  // The kinds of traffic, in the order of QUERY_VPORT_COUNTER's output.
  enum Traffic : uint8_t { kRoceUnicast, kRoceMulticast, kBroadcast, kUnicast, kMulticast, kKinds };
  struct Count {
    void add(size_t size) { ++frames, bytes += size + kFcsSize; }
    uint64_t frames, bytes;
  };
  static constexpr size_t kFcsSize = 4;
  static constexpr uint32_t kDefaultMtu = 1522;

  // port.cpp
  [[nodiscard]] const RoceAddress& address_at(uint32_t index) const;
  [[nodiscard]] bool is_roce_for_us(const RxFrame& rx) const;
  [[nodiscard]] bool passes_vport_filter(const wire::Mac& to) const;
  [[nodiscard]] bool fits(const Bytes& frame) const {
    return frame.size() + kFcsSize <= std::min(port_mtu_, vport_mtu_);
  }
  static Traffic traffic_of(const wire::Mac& to, bool is_roce);
  void count_sent(const Bytes& frame, bool is_roce);
  void transmit(Bytes frame);

  // port_registers.cpp
  void query_vport(Command& command) const;
  void modify_vport(Command& command);
  void set_address_list(const Input& context);
  void set_roce_address(Command& command);
  void set_l2_entry(const Command& command);
  void query_counters(Command& command) const;
  void access_register(Command& command);
  Block access_mtu(const Input& given, bool writes);
  Block access_status(const Input& given, bool writes);
  Block access_pause(const Input& given, bool writes);
  [[nodiscard]] Block read_speeds(const Input& given) const;
  [[nodiscard]] Block read_counters(const Input& given) const;

  Hca& hca_;
  const Options& options_;
  const bool& has_cable_;
  // The PF governs a VF's port, so a VF's changes to it have no effect.
  bool is_admin_up_;
  uint32_t port_mtu_, vport_mtu_ = kDefaultMtu;
  Block pause_;
  bool is_up_ = false;
  std::optional<Time> link_due_;
  bool roce_enabled_ = false, loops_unicast_, loops_multicast_;
  bool promiscuous_unicast_ = false, promiscuous_multicast_ = false, promiscuous_ = false;
  std::set<wire::Mac> unicast_list_, multicast_list_;
  std::map<uint32_t, wire::Mac> l2_table_;
  std::map<uint32_t, RoceAddress> addresses_;
  uint32_t qkey_violations_ = 0;
  std::array<Count, kKinds> received_{}, sent_{};
  Count from_cable_{}, to_cable_{};
};

}  // namespace rdmapmd::model::connectx4
