#pragma once

#include "cxgb4/base/hma.h"

namespace rdmapmd::cxgb4 {

// An ID, or a range of the card's memory, that returns to its pool when it is destroyed.
using Allocation = RangePool::Range;

// The half-open range [start, end).
struct Interval {
  uint32_t start, end;

  [[nodiscard]] uint32_t size() const { return end - start; }
};

// The resources that the firmware gives this PF, and the settings that the master PF chose. "SGE" in a
// register's name is the card's DMA engine, which serves all queues.
struct AdapterParams {
  uint32_t fw_version, portvec, ntids, max_ordird_qp, max_ird_adapter, filter_mode;
  bool has_write_with_imm, has_viid_smt_extn;
  bool has_vnic_ids;                     // the filter mode's VNIC field names the VI, and not an outer VLAN
  Interval stids, l2t, qids, cqs, srqs;  // IDs: of servers, L2T entries, SQs and RQs, CQs and SRQs
  // Byte ranges of the card's memory. The translation and protection table (TPT) has an entry for each STag,
  // a physical buffer list (PBL) holds a region's page addresses, and the RQ table (RQT) holds posted
  // receives.
  Interval tpt, pbl, rqt;
  uint32_t status_descs;  // the size of an egress ring's status page
  uint32_t packet_shift;  // the padding before a received frame
  uint32_t fl_buffer_size;
  uint32_t log_page_size, log_egress_per_page, log_ingress_per_page;
  std::array<uint16_t, 16> mtus;  // the path MTUs that a connection can choose from
};

// A card whose firmware is ready for use, with the allocators of its IDs and memory. The constructor
// initialises the card, unless another PF has done so (Linux: adap_init0).
struct Hca : NonMovable {
  static constexpr uint32_t kTptEntrySize = 32, kRqtEntrySize = 64, kMinRqtEntries = 16, kMaxPds = 65536;

  Hca(std::unique_ptr<pci::Device> device, bool combine_writes);

  Chip chip;
  pci::DmaSpace dma{*chip.device};
  pci::Bar& doorbells = chip.device->bar(2);
  const bool combines_writes;

 private:
  AdapterParams bring_up();
  void attach_to_firmware();
  void initialise();
  void configure_hma();

  std::optional<Hma> hma_;
  const uint32_t hello_reply_;
  Undo bye_;

 public:
  const AdapterParams params;
  RangePool qids{"QIDs", params.qids.start, params.qids.end};
  RangePool cqs{"CQs", params.cqs.start, params.cqs.end};
  RangePool srqs{"SRQs", 0, params.srqs.size()};
  RangePool stids{"STIDs for listeners", params.stids.start, params.stids.end};
  RangePool l2t{"L2T entries", params.l2t.start, params.l2t.end};
  RangePool pds{"PDs", 1, kMaxPds};
  RangePool stags{"STags", 1, params.tpt.size() / kTptEntrySize};
  RangePool pbl{"bytes of PBL memory", 0, params.pbl.size()};
  // In an abort, an RQT index of 0 means that the QP held no receive, so that index is never allocated.
  RangePool rqt{"RQT entries", kMinRqtEntries, params.rqt.size() / kRqtEntrySize};
  // The card holds the incoming reads of all QPs in one table. This counts its entries that no connection has
  // reserved for its IRD.
  std::atomic<uint32_t> free_ird = params.max_ird_adapter;
};

}  // namespace rdmapmd::cxgb4
