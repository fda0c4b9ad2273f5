#pragma once

#include "cxgb4/base/chip.h"
#include "pci/dma.h"

namespace rdmapmd::cxgb4 {

using Number = RangePool::Range;

// Up to and without `end`.
struct Span {
  uint32_t start, end;

  [[nodiscard]] uint32_t size() const { return end - start; }
};

// What the firmware gives the function, and how whoever initialised the card has set it.
struct Facts {
  uint32_t version, ports, connections, reads_per_qp, reads_in_all, filter_mode;
  bool writes_immediate, names_source_mac;
  Span servers, routes, queues, cqs, srqs;
  Span key_table, page_lists, receive_table;  // in the card's memory
  uint32_t status_slots, packet_shift, buffer_size;
  uint32_t log_page_size, log_egress_per_page, log_ingress_per_page;
  std::array<uint16_t, 16> mtus;
};

// A card that is brought up, or joined if another function has done that.
struct Hca : NonMovable {
  static constexpr uint32_t kKeyBytes = 32, kReceiveBytes = 64, kLeastReceives = 16, kPds = 65536;

  Hca(std::unique_ptr<pci::Device> device, bool combine_writes);

  Chip chip;
  pci::DmaSpace dma{*chip.device};
  pci::Bar& doorbells = chip.device->bar(2);
  const bool combines_writes;

 private:
  const uint32_t greeting_;
  Undo farewell_;

 public:
  const Facts facts;
  RangePool queues{"queues", facts.queues.start, facts.queues.end};
  RangePool cqs{"CQs", facts.cqs.start, facts.cqs.end};
  RangePool srqs{"SRQs", 0, facts.srqs.size()};
  RangePool servers{"listeners", facts.servers.start, facts.servers.end};
  RangePool routes{"next hops", facts.routes.start, facts.routes.end};
  RangePool pds{"PDs", 1, kPds};
  RangePool keys{"keys", 1, facts.key_table.size() / kKeyBytes};
  RangePool page_lists{"bytes for lists of pages", 0, facts.page_lists.size()};
  // An abort says 0 for no receive, so no receive may have that index.
  RangePool receives{"receives", kLeastReceives, facts.receive_table.size() / kReceiveBytes};
};

}  // namespace rdmapmd::cxgb4
