#include "sim/switch.h"

#include <algorithm>
#include <cmath>

namespace rdmapmd::test {
namespace {

constexpr size_t kSharedBuffer = 1 << 20;
// RED marking: between these queue depths the chance of an ECN mark grows from 0 to kMarkPercent. Above them
// every frame is marked.
constexpr size_t kMarkFrom = 100'000, kMarkAllFrom = 400'000;
constexpr size_t kMarkPercent = 20;

// A frame's time on the link, with the FCS, the preamble and the inter-frame gap.
Time wire_time(const Frame& frame) {
  return Time(
      std::llround(std::ceil(static_cast<double>(frame.bytes.size() + 24) / Switch::kBytesPerNanosecond)));
}

}  // namespace

void Switch::step(Time now) {
  const Time cable = settings_.round_trip / 4;
  for (size_t index = 0; index < ports_.size(); ++index) {
    Port& port = ports_[index];
    Host& host = hosts_[index];
    for (; !port.waiting.empty() && port.waiting.front().time <= now; port.waiting.pop_front()) {
      FrameInFlight& left = port.waiting.front();
      port.waiting_bytes -= left.frame.bytes.size();
      buffered_ -= left.frame.bytes.size();
      port.to_host.push_back({left.time + cable, std::move(left.frame)});
      if (settings_.reordered_per_million != 0) reorder(port.to_host);
    }
    for (; !port.to_host.empty() && port.to_host.front().time <= now; port.to_host.pop_front())
      host.deliver(port.to_host.front().frame, now);
    host.scheduler.run_timers(now);
    if (port.host_busy_until > now + std::chrono::microseconds(1)) continue;
    for (Frame& frame : host.emit(now)) {
      port.host_busy_until = std::max(port.host_busy_until, now) + wire_time(frame);
      port.to_switch.push_back({port.host_busy_until + cable, std::move(frame)});
    }
  }
  // Start at a random port, so that none always gets the shared buffer first.
  for (size_t first = rng_.below(ports_.size()), i = 0; i < ports_.size(); ++i)
    for (auto& frames = ports_[(first + i) % ports_.size()].to_switch;
         !frames.empty() && frames.front().time <= now; frames.pop_front())
      admit(std::move(frames.front()));
}

// At random, lets up to 16 later frames overtake a frame. Only the frames move: the times stay in order.
void Switch::reorder(std::deque<FrameInFlight>& frames) {
  if (rng_.below(1'000'000) >= settings_.reordered_per_million) return;
  const size_t first = frames.size() - std::min<size_t>(rng_.between(2, 17), frames.size());
  for (size_t i = first; i + 1 < frames.size(); ++i) std::swap(frames[i].frame, frames[i + 1].frame);
}

void Switch::admit(FrameInFlight flight) {
  const size_t size = flight.frame.bytes.size();
  if (buffered_ + size > kSharedBuffer || rng_.below(1'000'000) < settings_.loss_per_million) {
    ++dropped;
    return;
  }
  wire::Ipv4& ip = flight.frame.ipv4_headers().ip;
  Port& port = ports_.at((ip.destination & 0xff) - 1);
  const size_t depth = port.waiting_bytes;
  const bool congested = depth >= kMarkAllFrom ||
                         kMarkFrom + rng_.below((kMarkAllFrom - kMarkFrom) * 100 / kMarkPercent) < depth;
  if (settings_.marks && congested && (ip.type_of_service & wire::kEcnCongested) != 0) {
    ip.type_of_service |= wire::kEcnCongested;
    ip.checksum = 0;
    ip.checksum = static_cast<uint16_t>(~ip.sum());
  }
  port.busy_until = std::max(port.busy_until, flight.time) + wire_time(flight.frame);
  port.waiting_bytes += size;
  buffered_ += size;
  port.waiting.push_back({port.busy_until, std::move(flight.frame)});
}

}  // namespace rdmapmd::test
