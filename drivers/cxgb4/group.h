#pragma once

#include "cxgb4/connections.h"

namespace rdmapmd::cxgb4 {

class Cq;
class Qp;

class SendQueue;
class Srq;

// A poll group has an interrupt, and an ingress queue for its connections and its CQs' notifications.
class Group final : public rdmapmd::Group {
 public:
  Group(Device& owner, uint32_t own_slot);
  ~Group() override;

  void progress() override;
  void flush() override;
  rdmapmd_wait prepare_wait() override;
  void wake() override { bell_.ring(); }
  void collect_events() override;
  void collect_notifications() override { take_messages(); }

  Made<rdmapmd::Cq> create_cq(rdmapmd_cq_init& init) override;
  Made<rdmapmd::Srq> create_srq(rdmapmd_srq_init& init) override;
  Made<rdmapmd::Qp> create_qp(rdmapmd_qp_init& init) override;
  Made<rdmapmd::Cm> create_cm(const rdmapmd_cm_init& init) override;

  // All of progress() but the look at the card's health, which reads a register.
  void advance(Time now);
  // Takes the card's messages until `done`, which must hold once the card has failed. Not for a message's
  // handler.
  void await(const std::function<bool()>& done);
  [[nodiscard]] bool has_failed() const { return failed_; }

  Adapter& adapter;
  const uint32_t slot;
  ServiceTable::Client tcp_ports{adapter.tcp_ports, slot};
  Counters<Stat>& stats;
  const Clock clock = Clock::of_eal();
  IngressQueue messages;
  Connections connections;
  std::map<uint32_t, Cq*> cqs;
  std::map<uint32_t, Qp*> qps;
  // For completions. Each group has its own, so that a wrong number finds nothing of another thread's.
  std::vector<Qp*> qps_by_number;
  List<SendQueue> unrung;
  // Those that are fed from a pool, or have a limit.
  List<Srq> watched_srqs;
  size_t srq_places = 0;  // the capacity of all of its SRQs

 private:
  void take_messages();
  void check_health(Time now);
  void check_port();

  Bell& bell_;
  Use has_bell_;
  EventSource device_events_;
  bool port_up_, failed_ = false;
  Time next_health_check_{};
};

}  // namespace rdmapmd::cxgb4
