// The queues that the mailbox makes. One thread at a time uses each.
#pragma once

#include "cxgb4/base/port.h"
#include "cxgb4/base/rings.h"

namespace rdmapmd::cxgb4 {

// Something that the card has to say. It is valid until the next is taken.
struct Message {
  enum Kind : uint8_t {
    // Not the card's: the id is a CQ that has been armed.
    notification = 0,
    unlistened = 0x20,
    state = 0x22,
    route_written = 0x23,
    listening = 0x24,
    open_failed = 0x25,
    peer_closed = 0x26,
    aborted_by_peer = 0x2b,
    aborted = 0x2d,
    closed = 0x32,
    data = 0x39,
    moved = 0x3a,
    frame = 0x3b,
    opened = 0x40,
    accepted = 0x41,
    syn = 0x44,
    terminated = 0xa2,
    firmware = 0xe0,
  };
  // The second byte of a message of the firmware. Any other is news of the port.
  static constexpr uint8_t kReply = 1, kFault = 2;

  // Any but a frame or a notification has so many bytes.
  static constexpr size_t kShortest = 44;

  // These two throw Failure if it is too short.
  [[nodiscard]] std::span<const uint8_t> part(size_t offset, size_t size) const {
    if (offset + size > bytes.size()) throw Failure(EPROTO, "a message of the card's is too short");
    return bytes.subspan(offset, size);
  }
  template <class Layout>
  [[nodiscard]] const Layout& at(size_t offset) const {
    return view<Layout>(part(offset, sizeof(Layout)).data());
  }

  Kind kind;
  uint32_t id;
  std::span<const uint8_t> bytes;  // from its opcode on; of a frame, only the frame
};

class IngressQueue : NonMovable {
 public:
  enum class Role : uint8_t { news, with_buffers };

  IngressQueue(Hca& hca, const Port& port, Role role, uint32_t vector);

  [[nodiscard]] bool has_news() const { return ring_.has_news(); }

  std::optional<Message> next();
  void arm() { ring_.arm_interrupt(); }

  [[nodiscard]] uint16_t number() const { return made_.number; }
  // By which connections know it.
  [[nodiscard]] uint16_t absolute_number() const { return made_.absolute_number; }

 private:
  static constexpr uint32_t kLongestMessage = 1 << 16;
  static constexpr uint32_t kBuffers = 256, kBuffersInASlot = kSlot / sizeof(Be64);

  IngressCommand make(const Port& port, Role role, uint32_t vector);
  void copy_from_buffers(uint32_t size);
  void give_buffers();

  Hca& hca_;
  IngressRing ring_;
  std::optional<EgressRing> free_list_;
  std::optional<pci::DmaBuffer> buffers_;
  uint32_t given_ = 0, taken_ = 0;
  std::vector<uint8_t> bytes_;
  const IngressCommand made_;
  Undo free_;
};

class EgressQueue : NonMovable {
 public:
  // `kind` is the command that makes it.
  EgressQueue(Hca& hca, const Port& port, Opcode kind, const IngressQueue& replies);

  // It waits for room. A card that has failed gets nothing.
  void post(std::span<const std::byte> request);

 private:
  uint32_t make(const Port& port, const IngressQueue& replies);

  Hca& hca_;
  Opcode kind_;
  EgressRing ring_;
  const uint32_t number_;
  Undo free_;
};

template <class Layout>
std::span<const std::byte> bytes_of(const Layout& layout) {
  return std::as_bytes(std::span(&layout, 1));
}

}  // namespace rdmapmd::cxgb4
