#include "models/connectx4/ip_packet.h"

#include "models/connectx4/command.h"

namespace rdmapmd::model::connectx4 {
namespace {

uint16_t ones_sum(std::span<const uint8_t> bytes, uint64_t sum = 0) {
  for (size_t i = 0; i < bytes.size(); ++i) sum += uint64_t{bytes[i]} << (i % 2 == 0 ? 8 : 0);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<uint16_t>(sum);
}

size_t ip_offset_of(const Block& frame) { return frame[{12, 2}] == 0x8100 ? 18 : 14; }

}  // namespace

std::optional<IpPacket> IpPacket::in(const Block& frame) {
  const size_t start = ip_offset_of(frame);
  if (frame.bytes.size() < start + 20) return std::nullopt;
  const uint32_t type = frame[{start - 2, 2}];
  if (type != 0x0800 && type != 0x86dd) return std::nullopt;
  const IpPacket packet = type == 0x0800 ? IpPacket{false,
                                                    frame[{start + 9, 1}],
                                                    start,
                                                    start + 12,
                                                    start + size_t{4} * frame[{start, 1, 0, 4}],
                                                    start + frame[{start + 2, 2}]}
                                         : IpPacket{true,       frame[{start + 6, 1}],
                                                    start,      start + 8,
                                                    start + 40, start + 40 + frame[{start + 4, 2}]};
  if (packet.transport < start + 20 || packet.transport > packet.end || packet.end > frame.bytes.size())
    return std::nullopt;
  return packet;
}

uint16_t IpPacket::sum(const Block& frame) const { return ones_sum(frame.slice(start, end - start)); }

void IpPacket::fill_ip_checksum(Block& frame) const {
  if (is_v6) return;
  const Field checksum{start + 10, 2};
  frame.set(checksum, 0);
  frame.set(checksum, 0xffffU - ones_sum(frame.slice(start, transport - start)));
}

void IpPacket::fill_transport_checksum(Block& frame) const {
  if (protocol != kTcp && protocol != kUdp) return;
  const Field checksum{transport + (protocol == kTcp ? 16 : 6), 2};
  frame.set(checksum, 0);
  const uint16_t pseudo_header = ones_sum(frame.slice(addresses, is_v6 ? 32 : 8), protocol + end - transport);
  const uint16_t total = ones_sum(frame.slice(transport, end - transport), pseudo_header);
  frame.set(checksum, total == 0xffff ? total : 0xffffU - total);
}

std::vector<Block> split_for_lso(const Block& headers, std::span<const uint8_t> payload, size_t mss) {
  constexpr uint32_t kOnlyInFirst = 0x80, kOnlyInLast = 0x09;  // TCP's CWR, and its PSH and FIN
  require(mss != 0 && headers.bytes.size() >= 42, "LSO lacks its MSS or its inline headers");
  const size_t start = ip_offset_of(headers);
  const bool is_v6 = headers[{start, 1, 4}] == 6;
  std::vector<Block> frames;
  for (size_t done = 0; done < payload.size(); done += mss) {
    Block frame = headers;
    std::ranges::copy(payload.subspan(done, std::min(mss, payload.size() - done)),
                      std::back_inserter(frame.bytes));
    frame.set({start + (is_v6 ? 4 : 2), 2}, frame.bytes.size() - start - (is_v6 ? 40 : 0));
    if (const Field id{start + 4, 2}; !is_v6) frame.set(id, frame[id] + frames.size());
    const auto ip = IpPacket::in(frame);
    require(ip && (ip->protocol == IpPacket::kTcp || ip->protocol == IpPacket::kUdp),
            "LSO is for TCP and UDP");
    if (ip->protocol == IpPacket::kUdp) {
      frame.set({ip->transport + 4, 2}, ip->end - ip->transport);
    } else {
      const Field sequence{ip->transport + 4, 4}, flags{ip->transport + 13, 1};
      frame.set(sequence, frame[sequence] + done);
      frame.set(flags, frame[flags] & ~((done != 0 ? kOnlyInFirst : 0) |
                                        (done + mss < payload.size() ? kOnlyInLast : 0)));
    }
    frames.push_back(std::move(frame));
  }
  return frames;
}

}  // namespace rdmapmd::model::connectx4
