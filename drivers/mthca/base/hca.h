#pragma once

#include "common/mellanox/hcr/mr.h"
#include "mthca/base/contexts.h"

namespace rdmapmd::mthca {

// A running mem-free InfiniHost III, whose bring-up mthca_init_arbel shows. After the shared steps it issues
// INIT_HCA (mthca_INIT_HCA), and CONF_SPECIAL_QP for QP0 and for QP1 (mthca_CONF_SPECIAL_QP).
class Hca final : public mellanox::Hca {
 public:
  Hca(std::unique_ptr<pci::Device> device, uint32_t queues);

  std::unique_ptr<DoorbellRecord> alloc_db_record(DoorbellRecord::Kind kind, uint32_t uar,
                                                  uint32_t queue) override;
  ScopedCommand sw2hw(const EqAttr& eq) override;
  ScopedCommand sw2hw(const CqAttr& cq) override;
  ScopedCommand sw2hw(const SrqAttr& srq) override;
  void resize_cq(uint32_t number, uint32_t entries, const QueueBuffer& buffer) override;
  void set_eq_ci(uint32_t number, uint32_t consumer_index, bool arm) override;
  [[nodiscard]] DecodedCqe decode_cqe(const uint8_t* raw_cqe, bool infiniband) const override;
  std::unique_ptr<ScopedCommand> init_ib_port(uint8_t port, uint32_t cap_mask) override;

  // The size of one port's GID table. An address vector indexes the tables of both ports as one array.
  [[nodiscard]] uint32_t gid_table_size() const { return firmware.dev_cap.pow2_at(0x3b, 0xf); }
  // Encodes a static rate, which InfiniHost takes as a fraction of the port's rate (ib_rate_to_memfree).
  [[nodiscard]] uint8_t rate_code(uint8_t wanted, const ibv_port_attr& port) const;

 private:
  // The free doorbell records in a UAR context (UARC). Records for arming CQs and for SQs are allocated from
  // its start, and the others from its end (mthca_alloc_db).
  struct UarcSlots {
    UarcSlots();
    RangePool from_start, from_end;
  };

  ScopedCommand init_hca();
  ScopedCommand conf_special_qp(uint8_t which);

  std::mutex mutex_;
  std::map<uint32_t, UarcSlots> uarc_slots_;  // by UAR
  ScopedCommand init_hca_, conf_qp0_, conf_qp1_;
};

}  // namespace rdmapmd::mthca
