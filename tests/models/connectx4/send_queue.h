// The send queue of a QP or an SQ: its doorbell, its WQEs and their CQEs.
#pragma once

#include <deque>

#include "models/connectx4/cq.h"

namespace rdmapmd::model::connectx4 {

enum class WqeOpcode : uint8_t {
  nop = 0x00,
  send_with_invalidate = 0x01,
  write = 0x08,
  write_with_immediate = 0x09,
  send = 0x0a,
  send_with_immediate = 0x0b,
  lso = 0x0e,
  read = 0x10,
  compare_swap = 0x11,
  fetch_add = 0x12,
  umr = 0x25,
};

// Linux's struct mlx5_wqe_ctrl_seg. kDs is the WQE's size in units of 16 bytes.
namespace ctrl_seg {
inline constexpr size_t kSize = 16;
inline constexpr Field kIndex{1, 2}, kOpcode{3, 1}, kQpn{4, 3}, kDs{7, 1, 0, 6}, kFence{11, 1, 5},
    kSignaled{11, 1, 3, 1}, kSolicited{11, 1, 1, 1}, kImmediate{12, 4};
}  // namespace ctrl_seg

struct SendWqe {
  // Inline data points into `entry`.
  struct Segment {
    ibv_sge sge;
    bool is_inline;
  };

  [[nodiscard]] WqeOpcode opcode() const { return static_cast<WqeOpcode>(entry[ctrl_seg::kOpcode]); }
  [[nodiscard]] uint16_t index() const { return static_cast<uint16_t>(entry[ctrl_seg::kIndex]); }
  // The data segments from `offset` on.
  [[nodiscard]] std::vector<Segment> segments(size_t offset) const;
  // Their bytes, or nothing if an lkey does not allow them. There may be at most `limit`.
  [[nodiscard]] std::optional<Bytes> gather(const Hca& hca, uint32_t pd, size_t offset, size_t limit) const;

  Block entry;
};

// A WQE is read when its doorbell rings, is then started and completed, and stays until a CQE covers it.
class SendQueue : NonMovable {
 public:
  static constexpr size_t kBasicBlock = 64;

  struct Attributes {
    uint32_t number;
    uint64_t offset;   // in the buffer
    uint32_t entries;  // basic blocks
    uint64_t record;
    Ref<Handle> uar;
    Ref<Cq> cq;
    std::optional<uint32_t> user_index;
    std::string subject;  // for the trace
  };

  SendQueue(Hca& hca, const Buffer& buffer, const Attributes& attributes);

  // The doorbell is the first 8 bytes of the last WQE.
  void ring(uint32_t uar, const Block& doorbell);
  // Checks 8 more bytes of that WQE, which the driver writes by BlueFlame.
  void check_blue_flame(size_t offset, const Block& bytes) const;
  void clear();
  void require_unused() const { posted_.require_zero(); }

  [[nodiscard]] bool has_waiting() const { return started_ < wqes_.size(); }
  [[nodiscard]] size_t in_progress() const { return started_ - completed_; }
  const SendWqe& start() { return wqes_[started_++]; }
  // Completes the oldest WQE in progress. Returns false if the CQ has overrun.
  bool complete(ibv_wc_status status, uint32_t length = 0);

  [[nodiscard]] uint32_t entries() const { return attributes_.entries; }

 private:
  [[nodiscard]] uint64_t offset_of(uint32_t index) const {
    return attributes_.offset + index % attributes_.entries * kBasicBlock;
  }
  [[nodiscard]] Block read(uint32_t index, size_t size) const;
  void fetch();

  Hca& hca_;
  const Buffer& buffer_;
  Attributes attributes_;
  DoorbellRecord posted_;
  mellanox::Watch watch_;
  std::deque<SendWqe> wqes_;
  size_t started_ = 0, completed_ = 0;  // counts from the front of `wqes_`
  uint16_t next_index_ = 0, last_index_ = 0;
};

}  // namespace rdmapmd::model::connectx4
