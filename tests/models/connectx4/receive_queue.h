// The queues of receive WQEs: the ring of a QP or an RQ, and the linked list of an RMP or an XRC SRQ.
#pragma once

#include <set>

#include "models/connectx4/cq.h"

namespace rdmapmd::model::connectx4 {

using mellanox::ReceiveWqe;

// The work queue context, which is part of an RMP's, an RQ's and an SQ's.
namespace wq {
inline constexpr size_t kInCommand = 0x50;
inline constexpr Field kType = bits(0, 4), kEndPadding = bits(5, 2), kPageOffset = bits(0x2b, 5),
                       kLimit = bits(0x30, 16), kPd = bits(0x48, 24), kUar = bits(0x68, 24),
                       kRecord = bits(0x80, 64), kLogStride = bits(0x10c, 4), kLogPageSize = bits(0x113, 5),
                       kLogSize = bits(0x11b, 5);
enum Type : uint8_t { kLinkedList, kCyclic };

// The pages that a CREATE command lists for its work queue.
PageList pages_of(const Input& in);
}  // namespace wq

class ReceiveQueue : NonMovable {
 public:
  virtual ~ReceiveQueue() = default;

  [[nodiscard]] virtual std::optional<ReceiveWqe> peek() const = 0;
  virtual void take() = 0;
  // Called when a WQE that was taken gets its CQE.
  virtual void release(uint16_t /*index*/) {}
  // Takes the next WQE for a datagram or a frame, and fills it. The result has the index, status and length.
  std::optional<ibv_wc> scatter(Hca& hca, uint32_t pd, const Bytes& bytes);

 protected:
  ReceiveQueue() = default;
};

class ReceiveRing final : public ReceiveQueue {
 public:
  // The ring is at the start of the buffer.
  ReceiveRing(Hca& hca, const Buffer& buffer, uint32_t entries, size_t stride, uint64_t record);

  [[nodiscard]] std::optional<ReceiveWqe> peek() const override;
  void take() override { ++taken_; }
  void clear() { taken_ = 0; }
  void require_unused() const { posted_.require_zero(); }

 private:
  const Buffer& buffer_;
  uint32_t entries_;
  size_t stride_;
  DoorbellRecord posted_;
  mellanox::Watch watch_;
  uint16_t taken_ = 0;
};

class Srq final : public ReceiveQueue {
 public:
  // From CREATE_RMP or CREATE_XRC_SRQ.
  Srq(uint32_t own_number, Hca& hca, const Command& command);

  // MODIFY_RMP or ARM_XRC_SRQ.
  void arm(const Command& command);
  void query(Command& command) const;

  [[nodiscard]] std::optional<ReceiveWqe> peek() const override;
  void take() override;
  void release(uint16_t index) override { held_.erase(index); }

  const uint32_t number;
  Ref<Handle> pd;
  // Only an XRC SRQ has these.
  Ref<Handle> xrcd;
  Ref<Cq> cq;
  std::optional<uint32_t> user_index;
  bool is_broken = false;

 private:
  [[nodiscard]] uint32_t waiting() const;

  Hca& hca_;
  Block created_;  // the input that made it
  uint32_t entries_, limit_;
  size_t stride_;
  std::optional<Buffer> buffer_;
  std::optional<DoorbellRecord> posted_;
  mellanox::Watch watch_;
  uint16_t next_ = 0, taken_ = 0;
  // The WQEs that have been taken but not completed. One whose QP is reset stays here, because no CQE returns
  // it to the driver.
  std::set<uint16_t> held_;
};

}  // namespace rdmapmd::model::connectx4
