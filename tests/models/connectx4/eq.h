// An event queue.
#pragma once

#include "models/connectx4/buffer.h"
#include "models/connectx4/table.h"
#include "models/mellanox/queues.h"

namespace rdmapmd::model::connectx4 {

using mellanox::Event;
struct Hca;

// Linux's struct mlx5_eqe.
namespace eqe {
inline constexpr Field kType{1, 1}, kSubtype{3, 1}, kOwner{0x3f, 1, 0, 1};
inline constexpr Field kQueueNumber{0x39, 3}, kFailedCq{0x21, 3}, kCqSyndrome{0x2b, 1}, kPort{0x28, 1, 4};
inline constexpr Field kCommandSlots{0x20, 4}, kPages{0x24, 4};
}  // namespace eqe

// While an EQ is armed, an unconsumed EQE raises its MSI-X vector and disarms it.
class Eq {
 public:
  static constexpr size_t kEntrySize = 64;

  Eq(uint32_t number, Hca& hca, const Input& in);

  [[nodiscard]] bool takes(Event type) const { return (events_ >> static_cast<uint8_t>(type) & 1) != 0; }
  void push(Event type, Block entry);
  void update(uint32_t uar, uint32_t consumer_index, bool arms);

 private:
  [[nodiscard]] uint32_t since(uint32_t index) const { return (produced_ - index) & 0xffffff; }
  void notify();

  uint32_t number_, entries_, vector_;
  uint64_t events_;
  Ref<Handle> uar_;
  Buffer ring_;
  uint32_t produced_ = 0, consumed_ = 0;
  bool is_armed_ = false;
};

}  // namespace rdmapmd::model::connectx4
