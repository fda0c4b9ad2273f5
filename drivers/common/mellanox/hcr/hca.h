#pragma once

#include <infiniband/verbs.h>

#include "common/mellanox/hcr/descriptors.h"
#include "common/mellanox/hcr/icm.h"
#include "common/mellanox/hw_cq.h"

namespace rdmapmd::mellanox {

// A number or a range of numbers (QPN, CQN, MPT index, MTT entries) that returns to its pool when destroyed.
using ResourceId = RangePool::Range;

class QueueBuffer;

// A doorbell record: words in host memory from which the HCA reads a queue's producer or consumer index.
class DoorbellRecord : NonMovable {
 public:
  // The values are InfiniHost's codes (enum mthca_db_type).
  enum class Kind : uint8_t { cq_set_ci = 1, cq_arm, sq, rq, srq };

  virtual ~DoorbellRecord() = default;
  void set(uint32_t value, size_t word = 0) { publish(words[word], value); }

  Be32* words = nullptr;
  uint64_t address_or_index = 0;  // for the context: a DMA address on ConnectX, an index on InfiniHost
};

// What SW2HW_EQ, SW2HW_CQ and SW2HW_SRQ need. Each family encodes these in its own contexts.
struct EqAttr {
  uint32_t number, entries;
  const QueueBuffer& buffer;
  unsigned vector;
};

struct CqAttr {
  uint32_t number, entries;
  const QueueBuffer& buffer;
  uint32_t uar, eq, error_eq;
  const DoorbellRecord& set_ci_db;
  const DoorbellRecord* arm_db;  // null on ConnectX
};

struct SrqAttr {
  uint32_t number, entries, stride;
  const QueueBuffer& buffer;
  uint32_t uar, pd, eq, xrc_domain, xrc_cq;
  const DoorbellRecord& db;
};

// A running HCA. Its members, and then those of the family's class, are the steps of bring-up in order, and
// their destructors shut it down in reverse:
// 1. Chip resets the card.
// 2. Firmware issues QUERY_FW, MAP_FA, RUN_FW and QUERY_DEV_CAP.
// 3. IcmProfile lays out the ICM tables (mlx4_make_profile).
// 4. Icm issues SET_ICM_SIZE and MAP_ICM_AUX, and MAP_ICM for the reserved entries (mlx4_init_icm).
// 5. The family issues INIT_HCA and CONF_SPECIAL_QP.
class Hca : NonMovable {
 public:
  static constexpr size_t kUarSize = 4096;

  virtual ~Hca() = default;

  // Maps ICM for some QPs, SRQs, CQs or EQs, in `table` and in the tables that go with it
  // (__mlx4_qp_alloc_icm).
  void map_contexts(const IcmTable& table, uint64_t first, uint64_t count = 1);
  // Builds the HW2SW command for an EQ, a CQ or an SRQ. InfiniHost always writes the context to a mailbox.
  [[nodiscard]] Command hw2sw_command(Opcode opcode, uint32_t number) const;
  // See is_sw_owned().
  [[nodiscard]] uint32_t wrap_bit(uint32_t entries) const { return family == Family::connectx ? entries : 0; }
  // The real QPN of a port's QP0 or QP1.
  [[nodiscard]] uint32_t special_qp(uint32_t which, uint8_t port) const {
    return static_cast<uint32_t>(special_qps_.start()) + 2 * which + port - 1;
  }
  // Returns the value of the devarg `port`. Throws Failure if the card has no such port.
  [[nodiscard]] uint8_t checked_port(uint32_t port) const;
  // The PD of the driver's own queues and buffers. No application has it.
  [[nodiscard]] uint32_t driver_pd() const { return static_cast<uint32_t>(driver_pd_.start()); }

  // Returns null for a kind of record that the family does not have.
  virtual std::unique_ptr<DoorbellRecord> alloc_db_record(DoorbellRecord::Kind kind, uint32_t uar,
                                                          uint32_t queue) = 0;
  // Each passes a queue to the HCA with its SW2HW command, and returns an object that issues the HW2SW
  // command.
  virtual ScopedCommand sw2hw(const EqAttr& eq) = 0;
  virtual ScopedCommand sw2hw(const CqAttr& cq) = 0;
  virtual ScopedCommand sw2hw(const SrqAttr& srq) = 0;
  virtual void resize_cq(uint32_t number, uint32_t entries, const QueueBuffer& buffer) = 0;
  // Writes an EQ's consumer index, and with `arm` requests an interrupt.
  virtual void set_eq_ci(uint32_t number, uint32_t consumer_index, bool arm) = 0;
  [[nodiscard]] virtual DecodedCqe decode_cqe(const uint8_t* raw_cqe, bool infiniband) const = 0;
  // The two steps that bring up an InfiniBand port: one before any QP exists, and one once QP0 can receive.
  // Whichever issues SET_PORT takes `cap_mask`, which is PortInfo's CapabilityMask.
  virtual void configure_ib_port(uint8_t /*port*/, uint32_t /*cap_mask*/) {}
  virtual std::unique_ptr<ScopedCommand> init_ib_port(uint8_t port, uint32_t cap_mask) = 0;

  const Family family;
  Chip chip;
  pci::DmaSpace dma;
  Hcr hcr;
  const Firmware firmware;
  const Capabilities caps;
  const IcmProfile profile;
  Icm icm;
  pci::Bar& doorbells;  // the user access regions (UARs), a page each
  RangePool qps, srqs, cqs, eqs{"EQs"}, mpts, mtts, pds, xrc_domains, uars;
  uint32_t usable_eqs = 0;

 protected:
  // The family's constructor then issues INIT_HCA, and calls add_eqs().
  Hca(std::unique_ptr<pci::Device> device, Family kind, uint32_t queues,
      const std::function<Capabilities(const DevCap&)>& read_caps);
  void add_eqs(uint32_t first, uint32_t end);

 private:
  const ResourceId special_qps_, driver_pd_;
};

// While it exists, a catastrophic error fails the device. The error buffer means something only while the HCA
// is up, which is also when Linux reads it (mlx4_start_catas_poll).
class CatasWatch : NonMovable {
 public:
  explicit CatasWatch(Hca& hca);
  ~CatasWatch() { hcr_.set_catas_buffer(nullptr, 0); }

 private:
  Hcr& hcr_;
};

}  // namespace rdmapmd::mellanox
