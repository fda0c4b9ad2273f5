#include "common/mellanox/hcr/hca.h"

namespace rdmapmd::mellanox {

namespace {

// QP0 and QP1 of two ports, and four more QPNs that ConnectX reserves with them (mlx4_init_qp_table).
constexpr uint32_t kSpecialQps = 8;

}  // namespace

Hca::Hca(std::unique_ptr<pci::Device> device, Family kind, uint32_t queues,
         const std::function<Capabilities(const DevCap&)>& read_caps)
    : family(kind),
      chip(std::move(device), family),
      dma(*chip.device),
      hcr(dma, family),
      firmware(dma, hcr, family),
      caps(read_caps(firmware.dev_cap)),
      profile(caps, queues),
      icm(dma, hcr, profile),
      doorbells(dma.device.bar(2)),
      qps("QPs", caps.qps.reserved, profile.qps.entries),
      srqs("SRQs", caps.srqs.reserved, profile.srqs.entries),
      cqs("CQs", caps.cqs.reserved, profile.cqs.entries),
      mpts("MPT entries", caps.mpts.reserved, profile.mpts.entries),
      mtts("MTT entries", caps.mtts.reserved, profile.mtts.entries),
      pds("PDs", caps.pds.reserved, caps.pds.max),
      // The first XRCD after the reserved ones is kept for SRQs that are in no XRC domain.
      xrc_domains("XRC domains", caps.xrc_domains.reserved + 1, caps.xrc_domains.max),
      uars("UARs", caps.uars.reserved, caps.uars.max),
      special_qps_(qps, kSpecialQps, kSpecialQps),
      driver_pd_(pds) {
  map_contexts(profile.qps, 0, special_qps_.start() + kSpecialQps);
  map_contexts(profile.srqs, 0, caps.srqs.reserved);
  map_contexts(profile.cqs, 0, caps.cqs.reserved);
  map_contexts(profile.eqs, 0, profile.eqs.entries);
  icm.map(profile.mpts, 0, caps.mpts.reserved);
  icm.map(profile.mtts, 0, caps.mtts.reserved);
  icm.map(profile.mcg, 0, profile.mcg.entries);
}

void Hca::add_eqs(uint32_t first, uint32_t end) {
  eqs.add(first, end);
  usable_eqs = end - std::min(first, end);
}

void Hca::map_contexts(const IcmTable& table, uint64_t first, uint64_t count) {
  icm.map(table, first, count);
  icm.map(profile.cmpt_of(table), first, count);
  if (&table != &profile.qps) return;
  for (const IcmTable& more : {profile.auxc, profile.altc, profile.rdmarc}) icm.map(more, first, count);
}

uint8_t Hca::checked_port(uint32_t port) const {
  if (port > caps.ports) throw Failure(EINVAL, "devarg port is {}, and the card has {}", port, caps.ports);
  return static_cast<uint8_t>(port);
}

Command Hca::hw2sw_command(Opcode opcode, uint32_t number) const {
  if (family == Family::connectx) return {opcode, number, kNoOutbox};
  return {.opcode = opcode, .in_modifier = number, .has_outbox = true};
}

CatasWatch::CatasWatch(Hca& hca) : hcr_(hca.hcr) {
  const Firmware::Info& info = hca.firmware.info;
  pci::Bar& bar = hca.dma.device.bar(hca.family == Family::connectx ? 2U * (info.catas_bar >> 6) : 0);
  hcr_.set_catas_buffer(&bar, info.catas_offset % bar.size());
}

}  // namespace rdmapmd::mellanox
