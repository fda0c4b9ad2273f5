// The segments of a send WQE that only mlx5 has, and the ring of blocks that WQEs are written to.
#pragma once

#include "common/mellanox/work_queues.h"
#include "mlx5/base/hca.h"
#include "wire/address.h"

namespace rdmapmd::mlx5 {

// struct mlx5_wqe_ctrl_seg
struct ControlSegment {
  static constexpr uint32_t kSolicited = 1 << 1, kSignaled = 2 << 2;
  // After a UMR WQE, the small fence makes the next one wait until the key has changed. kFence includes it.
  static constexpr uint32_t kSmallFence = 1 << 5, kFence = 4 << 5;

  Be32 index_opcode;
  Be32 qpn_size;  // the size is in units of 16 bytes
  Be32 flags;
  Be32 immediate;  // or the key to invalidate or to change
};

struct XrcSegment {
  Be32 srqn;
  Reserved<12> reserved;
};

// The destination of a UD send (struct mlx5_av).
struct AddressSegment {
  static constexpr uint32_t kExtended = 1U << 31;  // in `dest_qpn`: the segment has all its 48 bytes

  Be32 qkey;
  Reserved<4> reserved0;
  Be32 dest_qpn;
  uint8_t rate_priority, reserved1;
  Be16 udp_source_port;
  Reserved<4> reserved2;
  wire::Mac mac;
  uint8_t traffic_class, hop_limit;
  Be32 gid_index_flow_label;
  wire::Address gid;
};
static_assert(sizeof(AddressSegment) == 48);

// An SQ is a ring of 64-byte WQE basic blocks (WQEBBs), called blocks here. A WQE takes as many as it needs,
// and may wrap around. The buffer has room for the largest WQE after the ring's end, so a WQE is always
// written in one piece. The part beyond the end is then copied to the start.
struct BlockRing {
  static constexpr uint32_t kBlock = 64;

  [[nodiscard]] uint8_t* at(uint32_t index) const { return memory + size_t{index & mask} * kBlock; }

  // Writes the control segment of the WQE at `head`, whose other segments end at `end`, and advances.
  void finish_wqe(const uint8_t* end, SendOpcode opcode, uint32_t flags, Be32 immediate) {
    const auto size = static_cast<uint32_t>(end - at(head));
    write_control(size, opcode, flags, immediate);
    if (const uint8_t* const ring_end = memory + (size_t{mask} + 1) * kBlock; end > ring_end) [[unlikely]]
      std::copy(ring_end, end, memory);
    head += (size + kBlock - 1) / kBlock;
  }
  // The same for a WQE of `size` bytes that fits in one block.
  void finish_block(uint32_t size, SendOpcode opcode, uint32_t flags, Be32 immediate) {
    write_control(size, opcode, flags, immediate);
    ++head;
  }

  uint8_t* memory;
  uint32_t mask, number;  // `number` is the QPN or the SQN
  // `head` counts the blocks that were written, and runs freely. `last` is where the newest WQE starts.
  uint32_t head = 0, last = 0;

 private:
  void write_control(uint32_t size, SendOpcode opcode, uint32_t flags, Be32 immediate) {
    view<ControlSegment>(at(head)) = {(head & 0xffff) << 8 | static_cast<uint32_t>(opcode),
                                      number << 8 | size / 16, flags, immediate};
    last = head;
  }
};

// Tells the HCA of all WQEs up to `ring.head`: the count goes to the doorbell record, and then the start of
// the last WQE to the UAR (rdma-core's post_send_db). BlueFlame would need write combining, which VFIO lacks.
inline void ring_send_doorbell(const BlockRing& ring, const DoorbellRecord& record, const Uar& uar) {
  constexpr size_t kSendDoorbell = 0x800;
  publish(record.second(), ring.head & 0xffff);
  uar.write64(kSendDoorbell, view<Be64>(ring.at(ring.last)));
}

}  // namespace rdmapmd::mlx5
