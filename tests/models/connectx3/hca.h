// All that a card has between INIT_HCA and CLOSE_HCA.
#pragma once

#include <algorithm>

#include "models/connectx3/keys.h"
#include "models/connectx3/qp.h"

namespace rdmapmd::model::connectx3 {

struct Hca : Pinned {
  static transport::Time now() { return std::chrono::steady_clock::now().time_since_epoch(); }

  // hca.cpp
  Hca(Function& owner, const Options& kind, const PageList& context_memory, uint64_t context_bytes,
      Command& command);
  void check_empty() const;
  void check_pd(uint32_t pd) const;
  void check_uar(uint32_t uar) const;
  // Of a context that has its page size at `offset`, and its first MTT entry three bytes later.
  [[nodiscard]] Translation translation_at(const Block& context, size_t offset) const;
  Port& port(unsigned number);
  Qp& qp(uint32_t number);
  void raise(Event type, const Block& entry);
  void raise(Event type, uint32_t number) { raise(type, Block(32).set({4, 4}, number)); }
  void ring(size_t offset, unsigned size, uint64_t value);
  void break_srq(uint32_t number);

  // hca_commands.cpp
  void execute(Command& command);

  // hca_traffic.cpp
  bool step();
  void send_batch();
  void send(unsigned from, Bytes frame);
  void receive(unsigned at, Bytes frame);
  [[nodiscard]] uint32_t hash_of(const wire::Address& gid) const;

  Function& card;
  const Options& options;
  const PageList& memory;
  const Block parameters;
  Table qp_table, aux_table, alt_table, fetch_table, srq_table, cq_table, eq_table, mpt_table, mtt_table,
      group_table;
  const size_t eqe_size, cqe_size;
  const unsigned log_fetches;
  const bool windows_enabled;
  std::optional<uint32_t> special_qps;
  uint16_t v2_port = 0;
  bool has_link = true;

  std::vector<Port> ports;
  Keys keys{*this};
  transport::RegionTable regions;
  transport::Stats stats;
  transport::Scheduler scheduler;
  transport::Batch batch;
  List<Connection> connections;
  std::map<uint32_t, Eq> eqs;
  std::map<Event, uint32_t> eq_of_event;
  std::map<uint32_t, Cq> cqs;
  std::map<uint32_t, Srq> srqs;
  std::map<uint32_t, Qp> qps;
  std::map<uint32_t, Block> groups;
  // The QPs whose rings need a look, and those that found a CQ full.
  std::set<uint32_t> due, overran;

 private:
  void check_control_entry(unsigned type, uint64_t index) const;
  void ring_blue_flame(size_t offset, uint64_t value);
  void execute_on_queue(Command& command);
  void execute_on_qp(Command& command);
  void execute_on_port(Command& command);
  [[nodiscard]] std::vector<uint32_t> members_of(const wire::Address& gid, uint32_t protocol) const;
  void receive_packet(unsigned at, const Arrival& arrival);

  std::map<size_t, Block> blue_flame_;  // by buffer
  std::deque<std::pair<unsigned, Bytes>> looped_;
  std::array<uint64_t, 4> traffic_{};  // frames and bytes in, and out
};

}  // namespace rdmapmd::model::connectx3
