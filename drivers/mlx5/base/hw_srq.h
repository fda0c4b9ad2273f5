#pragma once

#include "common/mellanox/hw_srq.h"
#include "mlx5/base/hca.h"

namespace rdmapmd::mlx5 {

// An SRQ. A plain one is a receive memory pool (RMP), and an XRC SRQ is an object of its own kind with the
// same WQEs (Linux's srq_cmd.c).
class HwSrq final : public mellanox::HwSrq {
 public:
  static constexpr uint32_t kMinStride = 32;

  HwSrq(Hca& hca, const Attr& attr);

  [[nodiscard]] uint32_t number() const override { return object_.number; }
  [[nodiscard]] uint8_t* wqes() const override { return memory_.data(); }
  [[nodiscard]] Be32& doorbell_record() const override { return db_record_.first(); }
  void arm(uint32_t limit) override;
  uint32_t query_limit() override;

 private:
  Object create(const Attr& attr);

  Hca& hca_;
  const bool is_xrc_;
  QueueMemory memory_;
  DoorbellRecord db_record_;
  const Object object_;
};

// With this user index in a context, a card that has CQE version 1 writes CQEs of version 0, which carry the
// SRQN.
inline constexpr uint32_t kNoUserIndex = 0xffffff;

}  // namespace rdmapmd::mlx5
