// The work queue context (struct mlx5_ifc_wq_bits), which is a part of an RMP, an RQ and an SQ.
#pragma once

#include "common/mellanox/work_queues.h"
#include "mlx5/base/hca.h"

namespace rdmapmd::mlx5 {

// The input of a command on an RMP, an RQ or an SQ. The object's context starts at kQueueContext.
using QueueMailbox = Mailbox<0x110>;
inline constexpr uint32_t kQueueContext = 0x100, kWqContext = kQueueContext + 0x180;
// kQueueState is the state in any of the three contexts. A MODIFY command also gives the state before the
// change, in kCurrentState.
inline constexpr Field kQueueState = kQueueContext + Field{0x08, 4}, kCurrentState{0x40, 4};
inline constexpr uint32_t kQueueReady = 1;

enum class WqType : uint8_t { linked_list, cyclic };

inline void set_wq(QueueMailbox& input, WqType type, WqSize size, uint32_t pd,
                   const DoorbellRecord& doorbell) {
  constexpr Field wq_type{0x00, 4}, wq_pd{0x48, 24}, dbr_addr{0x80, 64}, log_wq_stride{0x10c, 4},
      log_wq_sz{0x11b, 5};
  input.set_in(kWqContext, {{wq_type, static_cast<uint8_t>(type)},
                            {wq_pd, pd},
                            {dbr_addr, doorbell.address()},
                            {log_wq_stride, log2_of(size.stride)},
                            {log_wq_sz, log2_of(size.entries)}});
}

}  // namespace rdmapmd::mlx5
