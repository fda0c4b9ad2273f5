// The parts of an initialised HCA that are specific to ConnectX-3.
#pragma once

#include "models/connectx3/ethernet_port.h"
#include "models/connectx3/options.h"
#include "models/mellanox/hca.h"

namespace rdmapmd::model::connectx3 {

inline constexpr unsigned kLogMaxMessage = 30, kLogEqs = 9, kLogBlueFlameBytes = 9, kLogPds = 17;
inline constexpr unsigned kCounters = 128, kOwnEqs = 128;
inline constexpr size_t kAltcBytes = 64, kCmptBytes = 64;

class Hca final : public mellanox::Hca {
 public:
  Hca(Function& owner, const Options& kind, const IcmMap& icm_map, uint64_t icm_bytes, Command& command);

  void execute(Command& command) override;
  void ring(size_t offset, unsigned size, uint64_t value) override;
  void check_uar(uint32_t uar) const override;
  [[nodiscard]] MttRange mtt_range_of_mr(const Block& context) const override;
  // Returns the MTT range of a context that has log_page_size at `offset` and mtt_base_addr three bytes
  // later.
  [[nodiscard]] MttRange mtt_range_at(const Block& context, size_t offset) const;
  EthernetPort& ethernet_port(unsigned number);

  const unsigned log_rdmarc_per_qp;

 private:
  Eq make_eq(Command& command) override;
  Cq make_cq(Command& command) override;
  Srq make_srq(Command& command) override;
  std::unique_ptr<mellanox::Qp> make_qp(Command& command) override;
  [[nodiscard]] std::vector<uint32_t> qpns_of(const Block& mgm_entry) const override;
  void on_raw_frame(unsigned at, const RxFrame& rx) override;

  void check_cmpt(unsigned type, uint64_t index) const;
  [[nodiscard]] EntryRing ring_of(const Block& context, size_t stride) const;
  [[nodiscard]] DoorbellRecord doorbell_record_at(uint64_t address) const;
  [[nodiscard]] mellanox::Qp::Kind kind_of(const Block& context) const;
  void ring_blue_flame(size_t offset, uint64_t value);

  const Options& options_;
  IcmTable auxc_table_, altc_table_, rdmarc_table_;
  const size_t eqe_size_, cqe_size_;
  uint16_t v2_udp_port_ = 0;
  std::map<size_t, Block> blue_flame_;  // partly written WQEs, by BlueFlame buffer
};

}  // namespace rdmapmd::model::connectx3
