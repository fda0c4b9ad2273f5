// The steering of a received frame to an RQ: the NIC's flow tables, TIRs and RQ tables (RQTs).
#pragma once

#include "models/connectx4/ethernet.h"

namespace rdmapmd::model::connectx4 {

class Steering {
 public:
  explicit Steering(Hca& hca);

  // Returns false for a command that is not about steering.
  bool execute(Command& command);
  // A frame that no entry forwards is dropped.
  void receive(const RxFrame& rx) const;
  [[nodiscard]] std::string leftovers() const {
    return rqts_.leftovers() + tirs_.leftovers() + tables_.leftovers();
  }

 private:
  struct Rqt {
    uint32_t number, capacity;
    std::vector<Ref<Rq>> rqs;
  };
  // A TIR points to an RQ or to an RQT.
  struct Tir {
    uint32_t number;
    Ref<Handle> transport_domain;
    Ref<Rq> rq;
    Ref<Rqt> rqt;
  };
  struct Group {
    uint32_t number, first, last;
    Block mask;
  };
  struct FlowTable;
  struct Entry {
    Ref<Group> group;
    Block value;
    std::vector<Ref<Tir>> tirs;
    Ref<FlowTable> table;
  };
  struct FlowTable {
    uint32_t number, level, size;
    Ref<FlowTable> on_miss;
    Table<Group> groups;
    std::map<uint32_t, Entry> entries{};
  };

  [[nodiscard]] std::vector<Ref<Rq>> rqs_of(const Input& in, uint32_t capacity) const;
  uint32_t create_tir(const Input& in);
  bool execute_on_table(Command& command);
  [[nodiscard]] FlowTable& table_of(const Input& in) const;
  [[nodiscard]] Ref<FlowTable> next_table(uint32_t number, uint32_t after_level) const;
  [[nodiscard]] Ref<FlowTable> miss_table(const Input& in, uint32_t level) const;
  uint32_t create_group(const Input& in);
  void set_entry(const Command& command);

  Hca& hca_;
  Table<Rqt> rqts_;
  Table<Tir> tirs_;
  Table<FlowTable> tables_;
  std::weak_ptr<FlowTable> root_;  // Linux destroys the last table while it is the root
};

}  // namespace rdmapmd::model::connectx4
