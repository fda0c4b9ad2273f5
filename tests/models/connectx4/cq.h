// A completion queue.
#pragma once

#include "models/connectx4/eq.h"

namespace rdmapmd::model::connectx4 {

// Linux's struct mlx5_cqe64 and struct mlx5_err_cqe.
namespace cqe {
inline constexpr size_t kSize = 64;
inline constexpr Field kChecksum{0x14, 2}, kGrh{0x18, 1, 4, 2}, kL3Type{0x18, 1, 0, 2}, kSourceQp{0x19, 3},
    kHasVlan{0x1d, 1, 0, 1}, kVlanTag{0x1e, 2}, kSrqnOrUserIndex{0x21, 3}, kImmediate{0x24, 4},
    kByteCount{0x2c, 4}, kTimestamp{0x30, 8}, kSyndrome{0x37, 1}, kSendOpcode{0x38, 1}, kQpn{0x39, 3},
    kWqeIndex{0x3c, 2}, kOpcode{0x3f, 1, 4}, kOwner{0x3f, 1, 0, 1};

enum Opcode : uint8_t {
  kRequester,
  kWriteWithImmediate,
  kSend,
  kSendWithImmediate,
  kSendWithInvalidate,
  kResize,
  kRequesterError = 13,
  kResponderError,
  kInvalid,
};
}  // namespace cqe

class Cq {
 public:
  Cq(uint32_t number, Hca& hca, const Input& in);

  void modify(Command& command);
  void arm(uint32_t uar, uint32_t request);

  [[nodiscard]] bool is_full() const;
  // Writes a CQE, and makes an error CQE of it unless `status` is success. Returns false if the CQ has
  // overrun.
  bool push(Block entry, ibv_wc_status status, bool is_solicited);
  void overrun();

 private:
  enum class ArmMode : uint8_t { off, solicited, any };

  struct Ring {
    Ring(Hca& hca, const Input& in);

    uint32_t entries;
    size_t stride;
    Buffer buffer;
  };

  [[nodiscard]] uint32_t since(uint32_t index) const { return (produced_ - index) & 0xffffff; }
  void write(Block entry);
  void notify();

  uint32_t number_;
  Hca& hca_;
  Ref<Eq> eq_;
  uint32_t uar_;  // not a reference: rdma-core frees the UAR of a CQ that a program has left to the kernel
  std::unique_ptr<Ring> ring_;
  DoorbellRecord consumer_, arm_record_;
  bool ignores_overrun_, has_overrun_ = false;
  uint32_t produced_ = 0;
  ArmMode arm_mode_ = ArmMode::off;
  uint32_t sequence_ = 0;
  std::optional<uint32_t> fired_sequence_, after_solicited_;
};

}  // namespace rdmapmd::model::connectx4
