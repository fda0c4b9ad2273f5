#include "roce/port/zero_copy.h"

#include <rte_memory.h>

#include "rdmapmd_config.h"
#include "roce/mbufs.h"
#include "roce/path.h"
#include "wire/frame.h"

namespace rdmapmd::roce {
namespace {

// EAL maps its own memory for DMA by every port. External memory may not be mapped, so it is not used.
rte_iova_t iova_of(const uint8_t* bytes, size_t size) {
  const rte_memseg_list* list = rte_mem_virt2memseg_list(bytes);
  if (list == nullptr || list->external != 0) return RTE_BAD_IOVA;
  if (rte_eal_iova_mode() == RTE_IOVA_VA) return reinterpret_cast<uintptr_t>(bytes);
  const rte_memseg* page = rte_mem_virt2memseg(bytes, list);
  const size_t offset = reinterpret_cast<uintptr_t>(bytes) - page->addr_64;
  return page->iova == RTE_BAD_IOVA || offset + size > page->len ? RTE_BAD_IOVA : page->iova + offset;
}

bool is_reliable_request(wire::OpcodeTraits traits) {
  return (traits.service == wire::Service::rc || traits.service == wire::Service::xrc) &&
         !wire::is_response(traits.operation);
}

// The mbufs for the headers, the payload and the ICRC.
using Chain = std::array<rte_mbuf*, 3>;

// The lcore that freed the mbufs has their cache lines, and it need not be this one.
void prefetch(const Chain& chain) {
  for (rte_mbuf* mbuf : chain) {
    prefetch_both_lines(mbuf);
    prefetch_for_writing(default_data_of(mbuf));
  }
}

rte_mbuf* attach(const wire::TxPacket& packet, rte_iova_t iova, const Chain& chain,
                 const wire::IcrcKernel& icrc, const uint8_t* next_payload) {
  const auto [head, body, tail] = chain;
  const uint32_t crc = wire::write_headers_with_icrc(packet, default_data_of(head), icrc, next_payload);
  std::memcpy(default_data_of(tail), &crc, sizeof crc);
  for (rte_mbuf* mbuf : chain) rte_pktmbuf_reset(mbuf);

  // The shared info goes in the mbuf's own data room, which is unused while attached and lives as long as the
  // mbuf.
  auto* shared =
      new (default_data_of(body)) rte_mbuf_ext_shared_info{.free_cb = [](void*, void*) {}, .refcnt = 1};
  rte_pktmbuf_attach_extbuf(body, const_cast<uint8_t*>(packet.payload), iova, packet.size, shared);

  head->data_len = static_cast<uint16_t>(wire::headers_size(packet));
  body->data_len = packet.size;
  tail->data_len = sizeof crc;
  head->next = body;
  body->next = tail;
  head->nb_segs = std::tuple_size_v<Chain>;
  head->pkt_len = static_cast<uint32_t>(wire::frame_size(packet));
  return head;
}

}  // namespace

// Only the first transmission of a reliable request is sure to have left the port when its WR completes. A
// payload that is small enough to be inline data is faster to copy.
bool suits_zero_copy(const wire::TxPacket& packet) {
  if (packet.size <= config::kMaxInline || packet.segment_count != 0 || packet.retransmitted) return false;
  return is_reliable_request(wire::traits_of(packet.bth.opcode)) && wire::IcrcKernel::can_copy(packet.size) &&
         route_of(packet).egress == Egress::link;
}

size_t attach_payloads(std::span<const wire::TxPacket> packets, rte_mempool& pool,
                       const wire::IcrcKernel& icrc, rte_mbuf** frames) {
  constexpr size_t kAhead = 2;
  std::array<rte_iova_t, config::kBurst> iovas;
  size_t count = 0;
  for (const wire::TxPacket& packet : packets.first(std::min(packets.size(), iovas.size()))) {
    if (!suits_zero_copy(packet) || (iovas[count] = iova_of(packet.payload, packet.size)) == RTE_BAD_IOVA)
      break;
    ++count;
  }
  std::array<Chain, config::kBurst> chains;
  if (count == 0 || rte_mempool_get_bulk(&pool, reinterpret_cast<void**>(chains.data()),
                                         static_cast<unsigned>(count * chains[0].size())) != 0)
    return 0;
  for (size_t i = 0, prefetched = 0; i < count; ++i) {
    for (; prefetched < std::min(i + 1 + kAhead, count); ++prefetched) prefetch(chains[prefetched]);
    frames[i] = attach(packets[i], iovas[i], chains[i], icrc, packets[std::min(i + 1, count - 1)].payload);
  }
  return count;
}

// The parser reads nothing after the BTH, so it can be told that the whole frame follows the headers.
bool parse_attached_chain(const rte_mbuf& head, const wire::LocalAddresses& self,
                          const wire::IcrcKernel& icrc, wire::Packet& packet) {
  const auto* headers = rte_pktmbuf_mtod(&head, const uint8_t*);
  const rte_mbuf& body = *head.next;
  const bool has_bth = view<wire::Ethernet>(headers).type == wire::Ethernet::kIpv4 ||
                       head.data_len >= sizeof(wire::Ipv6UdpHeaders) + sizeof(wire::Bth);
  if (!has_bth || wire::parse_frame({headers, head.pkt_len}, self, icrc, packet) != wire::FrameKind::roce ||
      packet.payload != headers + head.data_len || packet.size != body.data_len ||
      !wire::IcrcKernel::can_copy(packet.size))
    return false;
  packet.payload = rte_pktmbuf_mtod(&body, const uint8_t*);
  packet.separate_icrc = rte_pktmbuf_mtod(body.next, const uint8_t*);
  return is_reliable_request(packet.traits);
}

}  // namespace rdmapmd::roce
