#pragma once

#include "common/mellanox/device.h"
#include "common/mellanox/services.h"
#include "common/qp1.h"

namespace rdmapmd::mellanox {

class Cq;
class Qp;
class SendQueue;
class Srq;

// A poll group has a page of doorbells, an event queue for its CQs' notifications, and an interrupt.
class Group : public rdmapmd::Group, Subject, Qp1::Driver {
 public:
  void progress() override;
  void flush() override;
  rdmapmd_wait prepare_wait() override;
  void wake() override { eventfd_write(inbox.signal, 1); }
  void collect_events() override;
  void collect_notifications() override;

  Made<rdmapmd::Srq> create_srq(rdmapmd_srq_init& init) override;
  Made<rdmapmd::Qp> create_qp(rdmapmd_qp_init& init) override;
  Made<rdmapmd::Cm> create_cm(const rdmapmd_cm_init& init) override;

  virtual std::unique_ptr<SendQueue> make_send_queue(QueuePair& qp, const rdmapmd_qp_init& init) = 0;

  // All of progress() but the look at the card's health, which reads a register.
  void advance(Time now);
  void deliver_events();
  // Goes on with all that waits for a neighbour.
  virtual void resume();
  [[nodiscard]] bool has_failed() const { return failed_; }
  [[nodiscard]] uint32_t uar() const { return static_cast<uint32_t>(uar_.start()); }
  [[nodiscard]] uint32_t eq() const { return notifications_.number(); }

  Adapter& adapter;
  Inbox& inbox;
  const Clock clock = Clock::of_eal();
  std::map<uint32_t, Cq*> cqs;
  std::map<uint32_t, Qp*> qps;
  // For completions. Each group has its own, so that a wrong number finds nothing of another thread's.
  std::vector<Qp*> qps_by_index;
  std::vector<Srq*> xrc_srqs;
  List<SendQueue> unrung;
  List<Qp> waiting;
  List<Srq> pool_fed_srqs;

 protected:
  Group(Device& owner, uint32_t slot);

 private:
  void on_event(EventType type) override;
  bool address(Qp1::TxMad& mad, const cm::Recipient& recipient) override;
  // A REP must not overtake the transition of its QP, which may be waiting for the same next hop.
  void on_queued() override { resume(); }
  void count_drop(Qp1::Drop /*cause*/) override { ++adapter.services->mads_without_neighbour; }
  void send_mads();
  void take_news();
  void check_health(Time now);
  void fail();

  Use reads_inbox_;
  Number uar_;
  EventRing notifications_;
  ServiceTable::Client port_space_;
  Qp1 qp1_;
  EventSource device_events_;
  std::optional<EventRouter::Subscription> port_events_;
  bool failed_ = false;
  Time next_health_check_{};
};

}  // namespace rdmapmd::mellanox
