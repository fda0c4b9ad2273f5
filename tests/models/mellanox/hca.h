// The state of a card between INIT_HCA and CLOSE_HCA.
#pragma once

#include <algorithm>

#include "models/mellanox/layout.h"
#include "models/mellanox/mpt.h"
#include "models/mellanox/qp.h"

namespace rdmapmd::model::mellanox {

// The HCA's ICM tables, ports, queues and transport engine. Each family derives from it to decode its own
// contexts and doorbells.
struct Hca : NonMovable {
  static transport::Time now() { return TransportQp::now(); }

  virtual ~Hca() = default;

  // hca.cpp
  void check_empty() const;
  void check_pd(uint32_t pd) const;
  Port& port(unsigned number);
  Qp& qp(uint32_t number);
  // Posts an EQE to the EQ that MAP_EQ chose for this type of event, if there is one.
  void raise(Event type, const Block& entry);
  void raise(Event type, uint32_t number) { raise(type, Block(32).set(eqe::kQueueNumber, number)); }
  void break_srq(uint32_t number);

  // hca_commands.cpp
  virtual void execute(Command& command);

  // hca_traffic.cpp
  virtual bool step();
  void send_batch();
  void send(unsigned from, Bytes frame);
  void receive(unsigned at, Bytes frame);

  // Handles a write to the UAR BAR.
  virtual void ring(size_t offset, unsigned size, uint64_t value) = 0;
  virtual void check_uar(uint32_t uar) const = 0;
  // Returns the MTT range that an MPT entry points to.
  [[nodiscard]] virtual MttRange mtt_range_of_mr(const Block& context) const = 0;

  Function& card;
  const Capabilities& caps;
  const IcmMap& icm;
  const Block init_params;  // INIT_HCA's mailbox
  IcmTable qp_table, srq_table, cq_table, eq_table, mpt_table, mtt_table, mgm_table;
  unsigned mgm_buckets = 0;
  bool windows_enabled = false;
  std::array<std::optional<uint32_t>, 2> special_qps;  // the QPNs of port 1's QP0 and QP1

  std::vector<std::unique_ptr<Port>> ports;  // only the last has a cable
  Mpt mpt{*this};

  transport::Stats stats;
  transport::Scheduler scheduler;
  transport::Batch batch;
  List<Connection> connections;
  std::map<uint32_t, Eq> eqs;
  std::map<Event, uint32_t> eq_of_event;
  std::map<uint32_t, Cq> cqs;
  std::map<uint32_t, Srq> srqs;
  std::map<uint32_t, std::unique_ptr<Qp>> qps;
  std::map<uint32_t, Block> mgm_entries;  // by index in the MGM table
  // The QPs whose work queues the next step must read, and those that have overrun a CQ.
  std::set<uint32_t> pending_qps, overrun_qps;

 protected:
  Hca(Function& owner, const Capabilities& chosen, const IcmMap& icm_map, Command& command);

  // Checks that the tables above and the family's `more` are aligned, mapped, disjoint and inside the ICM.
  // `extents` gives the base and size of each ICM area that is not an IcmTable.
  void check_tables(std::vector<const IcmTable*> more, std::vector<Extent> extents, uint64_t icm_bytes) const;
  Port::Wiring wiring_of(unsigned number, unsigned count);
  // Returns qp0 or qp1 if this is a special QP's number.
  [[nodiscard]] std::optional<Qp::Kind> special_kind(uint32_t number) const;
  [[nodiscard]] std::vector<uint32_t> members_of(const wire::Address& gid, uint32_t protocol) const;

  // These decode the mailboxes of SW2HW_EQ, SW2HW_CQ, SW2HW_SRQ and RST2INIT_QP. Each checks that the ICM
  // behind the new object is mapped.
  virtual Eq make_eq(Command& command) = 0;
  virtual Cq make_cq(Command& command) = 0;
  virtual Srq make_srq(Command& command) = 0;
  virtual std::unique_ptr<Qp> make_qp(Command& command) = 0;
  // Returns the QPNs in an MGM entry.
  [[nodiscard]] virtual std::vector<uint32_t> qpns_of(const Block& mgm_entry) const = 0;
  // Handles an Ethernet frame that is not RoCE.
  virtual void on_raw_frame(unsigned /*at*/, const RxFrame& /*rx*/) {}

 private:
  [[nodiscard]] uint32_t hash_of(const wire::Address& gid) const;
  void execute_on_queue(Command& command);
  void write_mcg(Command& command);
  void execute_on_qp(Command& command);
  void receive_packet(unsigned at, const RxFrame& rx);
};

}  // namespace rdmapmd::model::mellanox
