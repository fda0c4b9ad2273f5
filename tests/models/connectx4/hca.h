// The state of a function between INIT_HCA and TEARDOWN_HCA.
#pragma once

#include "models/connectx4/hca_cap.h"
#include "models/connectx4/mkeys.h"
#include "models/connectx4/port.h"
#include "models/connectx4/steering.h"

namespace rdmapmd::model::connectx4 {

// The card's free-running clock.
inline uint64_t cycles_of(Time time, const Capabilities& caps) {
  return static_cast<uint64_t>(time.count()) * caps.device_frequency_khz / 1000;
}

struct Hca : NonMovable {
  // The pages of BAR 0 below this have the initialization segment and the MSI-X table.
  static constexpr uint32_t kFirstUar = 16;
  // Where the input of a CREATE command lists its pages.
  static constexpr size_t kPageList = 0x110;

  Hca(Function& owner, const Options& options, const Capabilities& chosen, const Settings& set,
      const bool& has_cable);

  // hca.cpp
  void execute(Command& command);
  void check_empty() const;
  [[nodiscard]] Eq* eq_of(Event type) const;
  // Posts an EQE to the EQ whose mask has this type of event, if there is one.
  void raise(Event type, const Block& entry) const;
  void raise(Event type, uint32_t number) const {
    raise(type, Block(Eq::kEntrySize).set(eqe::kQueueNumber, number));
  }
  void break_srq(uint32_t number);
  // What a queue's CQEs have in place of the SRQ's number, from the user_index of its context.
  [[nodiscard]] std::optional<uint32_t> user_index_of(uint32_t given) const;
  [[nodiscard]] Ref<CounterSet> counter_set(uint32_t number) const {
    return number != 0 ? counter_sets[number] : default_counters;
  }

  // hca_traffic.cpp
  // Handles a write of `size` bytes to a UAR.
  void ring(uint32_t uar, size_t offset, const Block& bytes, unsigned size);
  bool step();
  void send_batch();
  void receive_from_cable(Bytes frame) { receive(std::move(frame), true); }

  Function& card;
  const Capabilities& caps;
  const Settings settings;
  std::minstd_rand random;  // for the objects' numbers, which differ from card to card
  HostMemory memory{card};
  List<Qp> connections;  // the QPs that the transport runs
  Table<Handle> pds, uars, xrcds{random, "XRCD", 24},
      transport_domains{random, "transport domain", kLogMaxOthers};
  Mkeys mkeys{*this};
  Ref<CounterSet> default_counters = std::make_shared<CounterSet>(0, mkeys);
  Table<CounterSet> counter_sets{random, "Q counter", 8, {1, 256}};
  Table<Eq> eqs;
  Table<Cq> cqs;
  Table<Srq> srqs;
  // QPs, SQs and RQs share one space of numbers.
  Table<Qp> qps;
  Table<Sq> sqs{random, "SQ", kLogMaxOthers, {.first = 4, .step = 3}};
  Table<Rq> rqs{random, "RQ", kLogMaxOthers, {.first = 5, .step = 3}};
  Table<Tis> tises{random, "TIS", kLogMaxOthers};
  Steering steering{*this};
  Port port;
  Qp* qp1 = nullptr;
  transport::Batch batch;
  // The queues that the next step must serve, and the QPs that have overrun a CQ.
  std::set<uint32_t> pending_qps, pending_sqs, pending_rqs, overrun_qps;

 private:
  // A write of a whole WQE to a BlueFlame register, which the last doorbell has begun.
  struct BlueFlame {
    const SendQueue* queue;
    size_t next_offset;
  };

  // hca.cpp
  bool execute_on_resource(Command& command);
  bool execute_on_queue(Command& command);
  bool execute_on_qp(Command& command);
  Srq& srq_of(const Command& command, bool is_xrc) const;
  void set_membership(const Command& command);

  // hca_traffic.cpp
  void ring_send_queue(uint32_t uar, size_t offset, const Block& bytes);
  bool run_transport(transport::Scheduler& scheduler);
  void receive(Bytes frame, bool is_from_cable);

  std::map<wire::Address, std::set<Ref<Qp>>> multicast_groups_;
  std::map<uint32_t, BlueFlame> blue_flames_;  // by UAR
};

}  // namespace rdmapmd::model::connectx4
