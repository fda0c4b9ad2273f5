#pragma once

#include "cxgb4/connection_table.h"

namespace rdmapmd::cxgb4 {

class Cq;
class Qp;

class SendQueue;
class Srq;

// A poll group. It has an MSI-X vector, and an IQ for its connections' CPL messages and its CQs'
// notifications.
class Group final : public rdmapmd::Group {
 public:
  Group(Device& owner, uint32_t own_slot);
  ~Group() override;

  void progress() override;
  void flush() override;
  rdmapmd_wait prepare_wait() override;
  void wake() override { wakeup_.ring(); }
  void collect_events() override;
  void collect_notifications() override { poll_iq(); }
  [[nodiscard]] rdmapmd::Qp* find_qp(uint32_t number) const override;
  std::vector<std::string> neighbours() override {
    return is_lead ? adapter.network.neighbours() : std::vector<std::string>();
  }

  Made<rdmapmd::Cq> create_cq(rdmapmd_cq_init& init) override;
  Made<rdmapmd::Srq> create_srq(rdmapmd_srq_init& init) override;
  Made<rdmapmd::Qp> create_qp(rdmapmd_qp_init& init) override;
  Made<rdmapmd::Cm> create_cm(const rdmapmd_cm_init& init) override;

  // Like progress(), but without the health check, which reads a register.
  void advance(Time now);
  // Polls the IQ until `done` returns true, which it must do once the card has failed. A message handler must
  // not call this.
  void await(const std::function<bool()>& done);
  [[nodiscard]] bool has_failed() const { return failed_; }

  Adapter& adapter;
  const uint32_t slot;
  ServiceTable::Client tcp_ports{adapter.tcp_ports, slot};
  Counters<Stat>& stats;
  const Clock clock = Clock::of_eal();
  IngressQueue iq;
  ConnectionTable connections;
  std::map<uint32_t, Cq*> cqs;
  std::map<uint32_t, Qp*> qps;
  // Finds a CQE's QP. Each group has its own table, so that a wrong QPID cannot reach another thread's QP.
  std::vector<Qp*> qps_by_number;
  List<SendQueue> pending_doorbells;  // SQs with WQEs that the card has not been told of
  // The SRQs that are fed from a mempool, or have had a limit set.
  List<Srq> watched_srqs;
  size_t srq_capacity = 0;  // of all its SRQs together

 private:
  void poll_iq();
  void check_health(Time now);
  void check_port();

  Wakeup& wakeup_;
  Use wakeup_use_;
  EventSource device_events_;
  bool port_up_, failed_ = false;
  Time next_health_check_{};
};

}  // namespace rdmapmd::cxgb4
