// All that a card has between INIT_HCA and CLOSE_HCA.
#pragma once

#include <algorithm>

#include "models/mellanox/keys.h"
#include "models/mellanox/qp.h"

namespace rdmapmd::model::mellanox {

struct Hca : NonMovable {
  static transport::Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }

  virtual ~Hca() = default;

  // hca.cpp
  void check_empty() const;
  void check_pd(uint32_t pd) const;
  Port& port(unsigned number);
  Qp& qp(uint32_t number);
  void raise(Event type, const Block& entry);
  void raise(Event type, uint32_t number) { raise(type, Block(32).set({4, 4}, number)); }
  void break_srq(uint32_t number);

  // hca_commands.cpp
  virtual void execute(Command& command);

  // hca_traffic.cpp
  bool step();
  void send_batch();
  void send(unsigned from, Bytes frame);
  void receive(unsigned at, Bytes frame);

  // A write to the doorbells' BAR.
  virtual void ring(size_t offset, unsigned size, uint64_t value) = 0;
  virtual void check_uar(uint32_t uar) const = 0;
  [[nodiscard]] virtual Translation pages_of_region(const Block& context) const = 0;

  Function& card;
  const PageList& memory;
  const Block parameters;
  Table qp_table, srq_table, cq_table, eq_table, mpt_table, mtt_table, group_table;
  unsigned log_pds = 0, buckets = 0;
  bool windows_enabled = false;
  std::array<std::optional<uint32_t>, 2> special_qps;  // QP 0 and QP 1 of the first port

  std::vector<std::unique_ptr<Port>> ports;  // the last has the cable
  Keys keys{*this};

  transport::Stats stats;
  transport::Scheduler scheduler;
  transport::Batch batch;
  List<Connection> connections;
  std::map<uint32_t, Eq> eqs;
  std::map<Event, uint32_t> eq_of_event;
  std::map<uint32_t, Cq> cqs;
  std::map<uint32_t, Srq> srqs;
  std::map<uint32_t, std::unique_ptr<Qp>> qps;
  std::map<uint32_t, Block> groups;
  // The QPs whose rings need a look, and those that found a CQ full.
  std::set<uint32_t> due, overran;

 protected:
  Hca(Function& owner, const PageList& context_memory, Command& command);

  // Those above, and the family's own. `extents` has the places and sizes of what is no table.
  void check_tables(std::vector<const Table*> more, std::map<uint64_t, uint64_t> extents,
                    uint64_t context_bytes) const;
  Port::Wiring wiring_of(unsigned number, unsigned count);
  // QP 0 or QP 1, if the number is that of either.
  [[nodiscard]] std::optional<Qp::Kind> special_kind(uint32_t number) const;
  [[nodiscard]] std::vector<uint32_t> members_of(const wire::Address& gid, uint32_t protocol) const;

  // Each checks the context memory of its number.
  virtual Eq make_eq(Command& command) = 0;
  virtual Cq make_cq(Command& command) = 0;
  virtual Srq make_srq(Command& command) = 0;
  virtual std::unique_ptr<Qp> make_qp(Command& command) = 0;
  // Of an entry of the multicast table.
  [[nodiscard]] virtual std::vector<uint32_t> members_in(const Block& group) const = 0;
  virtual void on_other_frame(unsigned /*at*/, const Arrival& /*arrival*/) {}

 private:
  [[nodiscard]] uint32_t hash_of(const wire::Address& gid) const;
  void execute_on_queue(Command& command);
  void execute_on_qp(Command& command);
  void receive_packet(unsigned at, const Arrival& arrival);
};

}  // namespace rdmapmd::model::mellanox
