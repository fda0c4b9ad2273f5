// What a running InfiniHost III has of its own.
#pragma once

#include "models/infinihost3/options.h"
#include "models/mellanox/hca.h"

namespace rdmapmd::model::infinihost3 {

using namespace mellanox;

inline constexpr unsigned kLogEqs = 6, kLogPds = 24;
inline constexpr size_t kScratchBytes = 32;

inline unsigned ports_of(const Options& options) { return options.ex ? 2 : 1; }

class Hca final : public mellanox::Hca {
 public:
  enum class Purpose : uint8_t { consumer = 1, alarm, sends, receives, shared_receives };

  Hca(Function& owner, const Options& options, const PageList& context_memory, uint64_t context_bytes,
      Command& command);

  void execute(Command& command) override;
  void ring(size_t offset, unsigned size, uint64_t value) override;
  void check_uar(uint32_t uar) const override;
  [[nodiscard]] Translation pages_of_region(const Block& context) const override;
  // In a UAR's context. Its second word must name its queue and purpose whenever it is read.
  [[nodiscard]] std::function<Block()> record(uint32_t uar, uint32_t index, Purpose purpose,
                                              uint32_t queue) const;

 private:
  Eq make_eq(Command& command) override;
  Cq make_cq(Command& command) override;
  Srq make_srq(Command& command) override;
  std::unique_ptr<mellanox::Qp> make_qp(Command& command) override;
  [[nodiscard]] std::vector<uint32_t> members_in(const Block& group) const override;
  OwnedRing ring_in(const Block& context, uint32_t pd);

  Table aux_table_;
  uint64_t uar_contexts_, uar_context_bytes_;
  std::map<uint32_t, uint32_t> pds_of_cqs_;
};

}  // namespace rdmapmd::model::infinihost3
