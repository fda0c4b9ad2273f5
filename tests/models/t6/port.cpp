#include "models/t6/port.h"

#include <algorithm>

#include "models/t6/layout.h"

namespace rdmapmd::model::t6 {

namespace {

constexpr size_t kTxBytes = 0x30400, kTxFrames = 0x30408, kRxBytes = 0x30540, kRxFrames = 0x30548;
constexpr size_t kPortStride = 0x4000;
// Linux's FW_PORT_CAP32_*.
constexpr uint32_t k25G = 8, kFlowControl = 3 << 16, kAdvertisesPause = 1 << 18, kAsymmetricPause = 1 << 19,
                   kAutonegotiates = 1 << 20, kReedSolomon = 1 << 23, kForcesPause = 1 << 28;

wire::Mac destination_of(const Bytes& frame) { return view<wire::Mac>(frame.data()); }

}  // namespace

bool Port::accepts(const Bytes& frame) const {
  if (!is_enabled || frame.size() < 14 || frame.size() > mtu + 18) return false;
  const wire::Mac to = destination_of(frame);
  if (std::ranges::count(to, 0xff) == 6) return takes_broadcast;
  return macs.contains(to) || ((to[0] & 1) != 0 && takes_multicast);
}

uint32_t Port::link_capabilities() const {
  return k25G | kFlowControl | kAdvertisesPause | kAsymmetricPause | kForcesPause |
         (sge_.capabilities.has_autonegotiation ? kAutonegotiates | kReedSolomon : 0);
}

Block Port::port_info() const {
  constexpr uint32_t kNoDcb = 1 << 27, kSfp28 = 20 << 13;
  Block info(32);
  info.set({0, 1}, FW_PORT_CMD)
      .set(port_cmd::kPort, sge_.capabilities.port)
      .set({4, 4}, FW_PORT_ACTION_GET_PORT_INFO32 << 16 | 2)
      .set({8, 4}, (is_up() ? 1U << 31 : 0) | kNoDcb | kSfp28 | module_type_ << 8);
  return info.set({14, 2}, mtu)
      .set({16, 4}, is_up() ? k25G : 0)
      .set({20, 4}, link_capabilities())
      .set({24, 4}, link_capabilities() & (k25G | kAutonegotiates | kReedSolomon));
}

// If the port can autonegotiate, its link partner requires autonegotiation. The same goes for Reed-Solomon
// FEC.
void Port::configure(uint32_t requested) {
  const uint32_t offered = link_capabilities();
  require((requested & ~offered) == 0, "it asks for {:#x}, but the port has only {:#x}", requested, offered);
  require((requested & kFlowControl) == 0 ||
              (requested & ((offered & kAutonegotiates) != 0 ? kAdvertisesPause : kForcesPause)) != 0,
          "it asks for pause frames, but neither advertises nor forces them");
  require((offered & ~requested & (kAutonegotiates | kReedSolomon)) == 0,
          "the link partner would refuse {:#x}", requested);
  if (!trained_at_) trained_at_ = card_.now() + sge_.capabilities.link_time;
}

void Port::change_module() {
  module_type_ ^= 6;  // toggles between passive copper and a short-range optic
  trained_at_.reset();
  is_trained_ = false;
  send_link_event();
}

void Port::step() {
  if (trained_at_ && card_.now() >= *trained_at_ && !std::exchange(is_trained_, true) && is_up())
    send_link_event();
}

void Port::send_link_event() {
  if (!event_queue) return;
  Message event = Message::of(CPL_FW6_MSG, 0);
  append(event.header.bytes, port_info().bytes);
  sge_.deliver(*event_queue, event);
}

void Port::run(const Block& wr) {
  const uint32_t size = wr[tx_pkt::kLength];
  require(wr[fw_wr::kOpcode] == FW_ETH_TX_PKT_WR && wr[tx_pkt::kCplOpcode] == CPL_TX_PKT_XT,
          "the model's Ethernet queues take only plain frames");
  require(wr[tx_pkt::kPort] == sge_.capabilities.port && wr[tx_pkt::kPf] == kPf,
          "a frame names another port or PF");
  Bytes frame;
  if (wr[fw_wr::kImmediateLength] > 16) {
    require(wr[fw_wr::kImmediateLength] == 16 + size, "the lengths of a frame disagree");
    append(frame, wr.slice(32, size));
    card_.host.record("WR frame", wr.slice(0, 32));
  } else {
    append(frame, card_.dma_read(wr.wide(tx_pkt::kFirstAddress), wr[tx_pkt::kFirstLength]).bytes);
    // The SGL's remaining entries come in pairs: two lengths, then two addresses.
    for (size_t i = 0; i + 1 < wr[tx_pkt::kSglEntries]; ++i) {
      const size_t pair = 48 + i / 2 * 24;
      append(frame, card_.dma_read(wr.wide({pair + 8 + i % 2 * 8, 8}), wr[{pair + i % 2 * 4, 4}]).bytes);
    }
  }
  transmit(std::move(frame));
}

void Port::transmit(Bytes frame) {
  frame.resize(std::max<size_t>(frame.size(), 60));
  if (!is_up()) return;
  count(kTxFrames, kTxBytes, frame);
  card_.host.transmit(std::move(frame));
}

void Port::count_rx(const Bytes& frame) { count(kRxFrames, kRxBytes, frame); }

void Port::count(size_t frames, size_t bytes, const Bytes& frame) {
  const size_t base = kPortStride * sge_.capabilities.port;
  registers_.count(base + frames, 1);
  registers_.count(base + bytes, static_cast<uint32_t>(frame.size()));
}

void Port::give_to_host(const Bytes& frame) {
  const auto queue = default_queue ? sge_.ingress.find(*default_queue) : sge_.ingress.end();
  if (queue == sge_.ingress.end() || queue->second.backlog.size() > 64) return;
  Message message = Message::of(CPL_RX_PKT, 0, 16);
  message.header.set(cpl_reply::kLength, frame.size());
  message.payload.resize(registers_.packet_shift());
  append(message.payload, frame);
  sge_.deliver(*default_queue, std::move(message));
}

}  // namespace rdmapmd::model::t6
