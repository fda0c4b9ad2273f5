#include "models/t6/tcp.h"

#include <netinet/in.h>

#include <algorithm>

namespace rdmapmd::model::t6 {

namespace {

uint16_t ones_sum(std::span<const uint8_t> bytes, uint32_t sum = 0) {
  for (size_t i = 0; i < bytes.size(); ++i) sum += uint32_t{bytes[i]} << (i % 2 == 0 ? 8 : 0);
  return static_cast<uint16_t>((sum - 1) % 0xffff + 1);
}

// The 0xffff of an IPv4-mapped address does not change a ones' complement sum, so one pseudo-header serves
// both IP versions.
uint16_t tcp_sum(const FourTuple& tuple, std::span<const uint8_t> segment) {
  return ones_sum(segment,
                  ones_sum(tuple.local.bytes,
                           ones_sum(tuple.peer.bytes, IPPROTO_TCP + static_cast<uint32_t>(segment.size()))));
}

}  // namespace

std::optional<Segment> Segment::parse(const Bytes& frame) try {
  Block all;
  all.bytes = frame;
  const size_t ip = all[{12, 2}] == 0x8100 ? 18 : 14;
  const bool v4 = all[{ip - 2, 2}] == 0x0800;
  if ((!v4 && all[{ip - 2, 2}] != 0x86dd) || all[{ip + (v4 ? 9 : 6), 1}] != IPPROTO_TCP) return std::nullopt;
  const size_t tcp = ip + (v4 ? 4 * all[{ip, 1, 0, 4}] : 40);
  const size_t end = v4 ? ip + all[{ip + 2, 2}] : tcp + all[{ip + 4, 2}];
  const size_t data = tcp + size_t{4} * all[{tcp + 12, 1, 4}];
  const FourTuple tuple{v4 ? wire::Address::of(all[{ip + 16, 4}]) : all.raw<wire::Address>(ip + 24),
                        v4 ? wire::Address::of(all[{ip + 12, 4}]) : all.raw<wire::Address>(ip + 8),
                        static_cast<uint16_t>(all[{tcp + 2, 2}]), static_cast<uint16_t>(all[{tcp, 2}])};
  if (data > end || tcp_sum(tuple, all.slice(tcp, end - tcp)) != 0xffff) return std::nullopt;
  const auto payload = all.slice(data, end - data);
  const bool has_mss = data >= tcp + 24 && all[{tcp + 20, 1}] == 2;
  return Segment{tuple,
                 all.bytes[tcp + 13],
                 all[{tcp + 4, 4}],
                 all[{tcp + 8, 4}],
                 {payload.begin(), payload.end()},
                 static_cast<uint16_t>(has_mss ? all[{tcp + 22, 2}] : 536),
                 ip,
                 tcp};
} catch (const std::out_of_range&) {
  return std::nullopt;
}

Bytes Segment::to_frame(const wire::Mac& from, const wire::Mac& to, uint32_t vlan) const {
  const bool v4 = tuple.local.is_ipv4();
  const size_t ip = vlan == kNoVlan ? 14 : 18, tcp = ip + (v4 ? 20 : 40), header = has(kSyn) ? 24 : 20;
  Block frame(tcp + header);
  append(frame.bytes, data);
  const size_t size = header + data.size();
  frame.put(0, to)
      .put(6, from)
      .set({12, 4}, 0x8100U << 16 | vlan)
      .set({ip - 2, 4}, v4 ? 0x08004500 : 0x86dd6000);
  if (v4) {
    frame.set({ip + 2, 2}, 20 + size).set({ip + 6, 4}, 0x40004000 | IPPROTO_TCP);
    frame.set({ip + 12, 4}, tuple.local.ipv4()).set({ip + 16, 4}, tuple.peer.ipv4());
    frame.set({ip + 10, 2}, 0xffffU ^ ones_sum(frame.slice(ip, 20)));
  } else {
    frame.set({ip + 4, 4}, size << 16 | IPPROTO_TCP << 8 | 64)
        .put(ip + 8, tuple.local)
        .put(ip + 24, tuple.peer);
  }
  frame.set({tcp, 2}, tuple.local_port).set({tcp + 2, 2}, tuple.peer_port).set({tcp + 4, 4}, sequence);
  frame.set({tcp + 8, 4}, ack)
      .set({tcp + 12, 1, 4}, header / 4)
      .set({tcp + 13, 1}, flags)
      .set({tcp + 14, 2}, 0xffff);
  if (has(kSyn)) frame.set({tcp + 20, 4}, 0x0204U << 16 | mss);
  return frame.set({tcp + 16, 2}, 0xffffU ^ ones_sum({}, tcp_sum(tuple, frame.slice(tcp, size)))).bytes;
}

void Tcp::send(uint8_t flags, Bytes data) {
  Segment segment{tuple, flags, send_next, receive_next, std::move(data), mss};
  transmit(segment);
  if (std::exchange(send_next, segment.end()) == segment.end()) return;
  if (unacked_.empty()) timer_start_ = Clock::now();
  unacked_.push_back(std::move(segment));
}

bool Tcp::take(const Segment& segment) {
  const bool is_pure_ack = segment.end() == segment.sequence;
  if (is_pure_ack && !unacked_.empty() && segment.ack == unacked_.front().sequence &&
      !std::exchange(fast_retransmitted_, true))
    retransmit_all();
  while (segment.has(Segment::kAck) && !unacked_.empty() &&
         static_cast<int32_t>(segment.ack - unacked_.front().end()) >= 0) {
    unacked_.pop_front();
    timer_start_ = Clock::now();
    timeouts_ = 0;
    fast_retransmitted_ = false;
  }
  if (is_pure_ack) return false;
  const bool is_next = segment.sequence == receive_next;
  if (is_next) receive_next = segment.end();
  send(Segment::kAck);
  return is_next;
}

bool Tcp::run_timer(Clock::time_point now) {
  if (unacked_.empty() || now - timer_start_ < std::chrono::milliseconds(200 << timeouts_)) return true;
  timer_start_ = now;
  retransmit_all();
  return ++timeouts_ < 9;
}

void Tcp::retransmit_all() {
  for (Segment& segment : unacked_) {
    segment.ack = receive_next;
    transmit(segment);
  }
}

}  // namespace rdmapmd::model::t6
