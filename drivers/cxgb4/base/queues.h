// The ingress and egress queues that mailbox commands create. One thread at a time uses each.
#pragma once

#include "cxgb4/base/opcodes.h"
#include "cxgb4/base/port.h"
#include "cxgb4/base/rings.h"

namespace rdmapmd::cxgb4 {

// A CPL message or a CQ notification, from an ingress queue. It is valid until the next call of next().
struct Message {
  // Not a CPL opcode: it marks the notification of an armed CQ, whose CQID is in `id`.
  static constexpr CplOpcode kCqNotification{0};
  // The room for a message in an IQ entry. Shorter messages are padded to it, except for frames.
  static constexpr size_t kInlineSize = 44;

  // Reads a field within the first kInlineSize bytes. It needs no length check, since messages are padded. Do
  // not use it on a frame.
  template <class Layout, size_t kOffset>
  [[nodiscard]] const Layout& field() const {
    static_assert(kOffset + sizeof(Layout) <= kInlineSize);
    return view<Layout>(&bytes[kOffset]);
  }
  // These two throw Failure if the message is too short.
  [[nodiscard]] std::span<const uint8_t> slice(size_t offset, size_t size) const {
    if (offset + size > bytes.size()) throw Failure(EPROTO, "a CPL message is too short");
    return bytes.subspan(offset, size);
  }
  template <class Layout>
  [[nodiscard]] const Layout& at(size_t offset) const {
    return view<Layout>(slice(offset, sizeof(Layout)).data());
  }

  CplOpcode opcode;
  uint32_t id;                     // usually a TID
  std::span<const uint8_t> bytes;  // from the opcode on; for CPL_RX_PKT, only the frame
};

// An ingress queue (IQ), by which the card sends messages to the host. One with a free list (FL) of buffers
// can also take frames and messages that are too long for an entry.
class IngressQueue : NonMovable {
 public:
  enum class Role : uint8_t { firmware_events, with_free_list };

  // `vector` is the MSI-X vector that it signals when it is armed.
  IngressQueue(Hca& hca, const Port& port, Role role, uint32_t vector);

  [[nodiscard]] bool has_entries() const { return ring_.has_entries(); }

  std::optional<Message> next();
  void arm() { ring_.arm_interrupt(); }

  // The ID within this PF.
  [[nodiscard]] uint16_t id() const { return context_.iqid; }
  // The ID within the card, by which connections, CQs and RSS name the queue.
  [[nodiscard]] uint16_t abs_id() const { return context_.physiqid; }

 private:
  static constexpr uint32_t kMaxMessageSize = 1 << 16;
  static constexpr uint32_t kBuffers = 256, kBuffersPerDesc = kDescSize / sizeof(Be64);

  IqCmd allocate(const Port& port, Role role, uint32_t vector);
  void copy_from_buffers(uint32_t size);
  void refill_free_list();

  Hca& hca_;
  IngressRing ring_;
  std::optional<EgressRing> free_list_;
  std::optional<pci::DmaBuffer> buffers_;
  uint32_t fl_pidx_ = 0, fl_cidx_ = 0;
  std::vector<uint8_t> bytes_;
  const IqCmd context_;
  Undo free_;
};

// An egress queue (EQ), by which the host sends WRs to the card.
class EgressQueue : NonMovable {
 public:
  // `kind` is the command that creates it: EQ_CTRL, EQ_OFLD or EQ_ETH.
  EgressQueue(Hca& hca, const Port& port, CmdOpcode kind, const IngressQueue& replies);

  // Waits for room in the ring. If the card has failed, the WR is dropped.
  void post(std::span<const std::byte> wr);

 private:
  uint32_t allocate(const Port& port, const IngressQueue& replies);

  Hca& hca_;
  CmdOpcode kind_;
  EgressRing ring_;
  const uint32_t eqid_;
  Undo free_;
};

template <class Layout>
std::span<const std::byte> bytes_of(const Layout& layout) {
  return std::as_bytes(std::span(&layout, 1));
}

}  // namespace rdmapmd::cxgb4
