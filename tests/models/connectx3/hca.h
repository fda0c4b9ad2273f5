// What a running ConnectX-3 has of its own.
#pragma once

#include "models/connectx3/ethernet_port.h"
#include "models/connectx3/options.h"
#include "models/mellanox/hca.h"

namespace rdmapmd::model::connectx3 {

inline constexpr unsigned kLogLongestMessage = 30, kLogEqs = 9, kLogBlueFlameBytes = 9, kLogPds = 17;
inline constexpr unsigned kCounters = 128, kOwnEqs = 128;
inline constexpr size_t kAltBytes = 64, kCmptBytes = 64;

class Hca final : public mellanox::Hca {
 public:
  Hca(Function& owner, const Options& kind, const PageList& context_memory, uint64_t context_bytes,
      Command& command);

  void execute(Command& command) override;
  void ring(size_t offset, unsigned size, uint64_t value) override;
  void check_uar(uint32_t uar) const override;
  [[nodiscard]] Translation pages_of_region(const Block& context) const override;
  // Of a context that has its page size at `offset`, and its first MTT entry three bytes later.
  [[nodiscard]] Translation translation_at(const Block& context, size_t offset) const;
  EthernetPort& ethernet_port(unsigned number);

  const unsigned log_fetches;

 private:
  Eq make_eq(Command& command) override;
  Cq make_cq(Command& command) override;
  Srq make_srq(Command& command) override;
  std::unique_ptr<mellanox::Qp> make_qp(Command& command) override;
  [[nodiscard]] std::vector<uint32_t> members_in(const Block& group) const override;
  void on_other_frame(unsigned at, const Arrival& arrival) override;

  void check_control_entry(unsigned type, uint64_t index) const;
  [[nodiscard]] OwnedRing ring_in(const Block& context, size_t stride) const;
  [[nodiscard]] Record record_at(uint64_t address) const;
  [[nodiscard]] mellanox::Qp::Kind kind_in(const Block& context) const;
  void ring_blue_flame(size_t offset, uint64_t value);

  const Options& options_;
  Table aux_table_, alt_table_, fetch_table_;
  const size_t eqe_size_, cqe_size_;
  uint16_t v2_udp_port_ = 0;
  std::map<size_t, Block> blue_flame_;  // by buffer
};

}  // namespace rdmapmd::model::connectx3
