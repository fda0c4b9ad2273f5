#include "roce/port/zero_copy.h"

#include <rte_memory.h>

#include "rdmapmd_config.h"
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

}  // namespace

// Only the first transmission of a reliable request is sure to have left the port when its WR completes. A
// payload that is small enough to be inline data is faster to copy.
bool suits_zero_copy(const wire::TxPacket& packet) {
  if (packet.size <= config::kMaxInline || packet.segment_count != 0 || packet.retransmitted) return false;
  return is_reliable_request(wire::traits_of(packet.bth.opcode)) && wire::IcrcKernel::can_copy(packet.size) &&
         route_of(packet).egress == Egress::link;
}

rte_mbuf* attach_payload(const wire::TxPacket& packet, rte_mempool& pool, const wire::IcrcKernel& icrc) {
  const rte_iova_t iova = iova_of(packet.payload, packet.size);
  std::array<rte_mbuf*, 3> mbufs{};
  if (iova == RTE_BAD_IOVA || rte_pktmbuf_alloc_bulk(&pool, mbufs.data(), mbufs.size()) != 0) return nullptr;
  const auto [head, body, tail] = mbufs;

  // The shared info goes in the mbuf's own data room, which is unused while attached and lives as long as the
  // mbuf.
  auto* shared = new (body->buf_addr) rte_mbuf_ext_shared_info{.free_cb = [](void*, void*) {}, .refcnt = 1};
  rte_pktmbuf_attach_extbuf(body, const_cast<uint8_t*>(packet.payload), iova, packet.size, shared);
  body->data_len = packet.size;

  const uint32_t crc = wire::write_headers_with_icrc(packet, rte_pktmbuf_mtod(head, uint8_t*), icrc);
  head->data_len = static_cast<uint16_t>(wire::headers_size(packet));
  std::memcpy(rte_pktmbuf_mtod(tail, void*), &crc, sizeof crc);
  tail->data_len = sizeof crc;

  head->next = body;
  body->next = tail;
  head->nb_segs = mbufs.size();
  head->pkt_len = static_cast<uint32_t>(wire::frame_size(packet));
  return head;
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
