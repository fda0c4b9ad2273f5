// Zero-copy transmission. The frame is a chain of three mbufs: the headers, the payload as an external buffer
// in the application's memory, and the ICRC.
#pragma once

#include <rte_mbuf.h>

#include "wire/packet.h"

namespace rdmapmd::roce {

bool suits_zero_copy(const wire::TxPacket& packet);
// Builds the chains of the leading packets that suit zero copy and have an IOVA, at most a burst. Returns how
// many it has written to `frames`, which is none if the pool has too few mbufs.
size_t attach_payloads(std::span<const wire::TxPacket> packets, rte_mempool& pool,
                       const wire::IcrcKernel& icrc, rte_mbuf** frames);

// A port that passes mbufs by pointer, as net_ring does, delivers such a chain as it is.
// parse_attached_chain() describes one in `packet` without a copy, and returns false unless it is a valid RC
// or XRC request.
inline bool is_attached_chain(const rte_mbuf& head) {
  return head.nb_segs == 3 && head.data_len >= sizeof(wire::Ipv4UdpHeaders) + sizeof(wire::Bth) &&
         head.next->next->data_len == wire::kIcrcSize;
}
bool parse_attached_chain(const rte_mbuf& head, const wire::LocalAddresses& self,
                          const wire::IcrcKernel& icrc, wire::Packet& packet);

}  // namespace rdmapmd::roce
