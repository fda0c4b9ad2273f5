#pragma once

#include "common/mellanox/device.h"
#include "common/mellanox/hw_srq.h"
#include "common/mellanox/number_table.h"
#include "common/qp1.h"

namespace rdmapmd::mellanox {

class Cq;
class Qp;
class SendQueue;
class Srq;

// A poll group's UAR and completion EQ.
class CompEq : NonMovable {
 public:
  virtual ~CompEq() = default;

  [[nodiscard]] virtual bool has_eqe() const = 0;
  // Calls `handle` with the CQN and the type of each new EQE.
  virtual void drain(const std::function<void(uint32_t, EqeType)>& handle) = 0;
  // Requests one interrupt, at the next EQE.
  virtual void arm() = 0;
};

// A poll group. It has its own UAR, completion EQ and MSI-X vector, so its data path takes no lock. The lead
// group also runs the port's services, and reports port events.
class Group : public rdmapmd::Group, HwEventHandler, Qp1::Driver {
 public:
  void progress() override;
  void flush() override;
  rdmapmd_wait prepare_wait() override;
  void wake() override { eventfd_write(event_queue.signal, 1); }
  void collect_events() override;
  void collect_notifications() override;
  [[nodiscard]] rdmapmd::Qp* find_qp(uint32_t number) const override;
  std::vector<std::string> neighbours() override {
    return is_lead ? adapter.services->neighbours() : std::vector<std::string>();
  }

  Made<rdmapmd::Srq> create_srq(rdmapmd_srq_init& init) override;
  Made<rdmapmd::Qp> create_qp(rdmapmd_qp_init& init) override;
  Made<rdmapmd::Qp> open_qp(const rdmapmd_qp_init& init, uint32_t number) override;
  Made<rdmapmd::Cm> create_cm(const rdmapmd_cm_init& init) override;

  // Sizes the QP's queues for `init.cap`, and writes the actual capabilities back.
  virtual std::unique_ptr<HwQp> make_hw_qp(rdmapmd_qp_init& init) = 0;
  virtual std::unique_ptr<HwSrq> make_hw_srq(const HwSrq::Attr& attr) = 0;
  virtual std::unique_ptr<SendQueue> make_send_queue(HwQp& qp, const rdmapmd_qp_init& init) = 0;

  // Does the work of progress() except the health check, which reads a register.
  void advance(Time now);
  // Passes the pending asynchronous events to their QPs, SRQs and CQs.
  void deliver_events();
  // Retries the QP transitions, UD sends and MADs that wait for a next hop's MAC address.
  void resume();
  [[nodiscard]] bool has_failed() const { return failed_; }

  Adapter& adapter;
  AsyncEvents& async_eq;
  GroupEventQueue& event_queue;
  const Clock clock = Clock::of_eal();
  std::map<uint32_t, Cq*> cqs;
  std::map<uint32_t, Qp*> qps;
  // Each group has its own tables, so that a wrong number in a CQE cannot lead to another thread's queue.
  NumberTable<Qp> qp_table;
  NumberTable<Srq> xrc_srq_table;
  List<SendQueue> doorbell_pending;  // those with WQEs posted since their last doorbell
  List<Qp> resolving_qps;            // those that wait for a next hop's MAC address
  List<Srq> pool_fed_srqs;

 protected:
  Group(Device& owner, uint32_t slot, std::unique_ptr<CompEq> eq);

  [[nodiscard]] CompEq& comp_eq() const { return *comp_eq_; }

 private:
  void on_event(HwEvent type) override;
  bool address(Qp1::TxMad& mad, const cm::Recipient& recipient) override;
  // A REP must not overtake the transition of its QP, which may be waiting for the same next hop.
  void on_queued() override { resume(); }
  void count_drop(Qp1::Drop /*cause*/, const wire::Address& /*gid*/) override {
    ++adapter.services->mads_without_neighbour;
  }
  void send_mads();
  void process_event_queue();
  void check_health(Time now);
  void fail();

  Use event_queue_use_;
  const std::unique_ptr<CompEq> comp_eq_;
  ServiceTable::Client port_space_;
  Qp1 qp1_;
  EventSource device_events_;
  std::optional<EventRouter::Subscription> port_events_;
  bool failed_ = false;
  Time next_health_check_{};
};

}  // namespace rdmapmd::mellanox
