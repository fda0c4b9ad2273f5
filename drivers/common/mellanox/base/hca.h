#pragma once

#include <infiniband/verbs.h>

#include "common/mellanox/base/context_memory.h"
#include "common/mellanox/base/entries.h"

namespace rdmapmd::mellanox {

using Number = RangePool::Range;

class Ring;

// Counters that the card reads from memory.
class Record : NonMovable {
 public:
  enum class Kind : uint8_t { consumer = 1, alarm, sends, receives, shared_receives };

  virtual ~Record() = default;
  void set(uint32_t value, size_t word = 0) { publish(words[word], value); }

  Be32* words = nullptr;
  uint64_t name = 0;  // by which a context knows it
};

struct EqTerms {
  uint32_t number, entries;
  const Ring& ring;
  unsigned vector;
};

struct CqTerms {
  uint32_t number, entries;
  const Ring& ring;
  uint32_t uar, eq, error_eq;
  const Record& consumer;
  const Record* alarm;
};

struct SrqTerms {
  uint32_t number, entries, stride;
  const Ring& ring;
  uint32_t uar, pd, eq, xrc_domain, xrc_cq;
  const Record& record;
};

// A completion in no family's form, for all but the data path.
struct Completion {
  ibv_wc wc;
  bool of_send;
  uint32_t place;  // of its request, as the card names it
  std::optional<uint32_t> xrc_srq;
};

// A running card. Its members, and then a family's, are the steps of bring-up, and unwind as the steps of
// shutdown.
class Hca : NonMovable {
 public:
  static constexpr size_t kUarSize = 4096;

  virtual ~Hca() = default;

  // Gives context memory to some QPs, SRQs, CQs or EQs.
  void provide_queues(const Table& table, uint64_t first, uint64_t count = 1);
  // The command that takes a queue back.
  [[nodiscard]] Command withdrawal(Opcode opcode, uint32_t number) const;
  [[nodiscard]] uint32_t pass_bit(uint32_t entries) const { return family == Family::connectx ? entries : 0; }
  // QP 0 or QP 1.
  [[nodiscard]] uint32_t special_qp(uint32_t which, uint8_t port) const {
    return static_cast<uint32_t>(special_qps_.start()) + 2 * which + port - 1;
  }
  // A PD that no application has.
  [[nodiscard]] uint32_t own_pd() const { return static_cast<uint32_t>(own_pd_.start()); }

  // Null for a kind that the card has no use for.
  virtual std::unique_ptr<Record> make_record(Record::Kind kind, uint32_t uar, uint32_t queue) = 0;
  virtual Lease hand_over(const EqTerms& eq) = 0;
  virtual Lease hand_over(const CqTerms& cq) = 0;
  virtual Lease hand_over(const SrqTerms& srq) = 0;
  virtual void resize_cq(uint32_t number, uint32_t entries, const Ring& ring) = 0;
  virtual void ring_eq(uint32_t number, uint32_t consumed, bool arms) = 0;
  [[nodiscard]] virtual Completion read_completion(const uint8_t* entry, bool infiniband) const = 0;
  // `capabilities` is the mask that the port shows its subnet.
  virtual std::unique_ptr<Lease> start_infiniband(uint8_t port, uint32_t capabilities) = 0;

  const Family family;
  Chip chip;
  pci::DmaSpace dma;
  Commands commands;
  const Firmware firmware;
  const Capabilities can;
  const Layout layout;
  ContextMemory memory;
  pci::Bar& doorbells;
  RangePool qps, srqs, cqs, eqs{"event queues"}, keys, mtts, pds, xrc_domains, uars;

 protected:
  // The family goes on with INIT_HCA, and adds its EQs.
  Hca(std::unique_ptr<pci::Device> device, Family kind, uint32_t queues,
      const std::function<Capabilities(const CapabilityPage&)>& read);

 private:
  const Number special_qps_, own_pd_;
};

}  // namespace rdmapmd::mellanox
