// The queues for frames that are not RoCE.
#pragma once

#include "models/connectx4/qp.h"

namespace rdmapmd::model::connectx4 {

// The values are those of an RQ's and an SQ's state field.
enum class WqState : uint8_t { reset, ready, error = 3 };

class Rq {
 public:
  Rq(uint32_t number, Hca& hca, const Input& in);

  void modify(const Input& in);
  void receive(const RxFrame& rx);
  // Flushes the queue, if it is in the error state and was made to do so.
  void work();

 private:
  bool complete(Block entry, const ibv_wc& wc);

  uint32_t number_;
  Hca& hca_;
  Ref<Handle> pd_;
  Ref<Cq> cq_;
  Ref<CounterSet> counters_;
  std::optional<uint32_t> user_index_;
  bool strips_vlan_, flushes_;
  WqState state_ = WqState::reset;
  std::optional<Buffer> buffer_;
  std::optional<ReceiveRing> ring_;
};

struct Tis {
  Tis(uint32_t number, Hca& hca, const Input& in);

  Ref<Handle> transport_domain;
};

class Sq {
 public:
  Sq(uint32_t number, Hca& hca, const Input& in);

  void modify(const Input& in);
  SendQueue& ring(uint32_t uar, const Block& doorbell);
  void work();

 private:
  ibv_wc_status send(const SendWqe& wqe);

  uint32_t number_;
  Hca& hca_;
  Ref<Handle> pd_;
  Ref<Tis> tis_;  // Linux has SQs without one, for NOPs
  bool flushes_;
  WqState state_ = WqState::reset;
  std::optional<Buffer> buffer_;
  std::optional<SendQueue> queue_;
};

}  // namespace rdmapmd::model::connectx4
