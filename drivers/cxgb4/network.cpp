#include "cxgb4/network.h"

#include "common/vlan.h"
#include "cxgb4/base/log.h"
#include "wire/tcp.h"

namespace rdmapmd::cxgb4 {

Network::Network(Hca& hca, Port& port, Control& control, std::function<void()> on_change)
    : hca_(hca),
      port_(port),
      control_(control),
      on_change_(std::move(on_change)),
      self_(port.settings.local_addresses(port.mac)),
      rx_queue_(hca, port, IngressQueue::Role::with_free_list, 0),
      tx_queue_(hca, port, CmdOpcode::EQ_ETH, rx_queue_),
      stop_port_(port.start(rx_queue_.abs_id())),
      neighbours_(self_, {[this](const auto& frame, Time) { return send(frame), true; },
                          [this](Neighbour&) { refresh_l2t(); }, kLog}) {}

std::shared_ptr<const L2tEntry> Network::l2t_entry_for(const wire::Address& address) {
  const std::scoped_lock lock(mutex_);
  const wire::Address next_hop = port_.settings.next_hop(address);
  const NeighbourRef neighbour = neighbours_.resolve(next_hop, clock_.now()).first;
  std::shared_ptr<L2tEntry> entry = l2t_entries_[next_hop].lock();
  if (entry && entry->is_ready) return entry;
  if (!entry) l2t_entries_[next_hop] = entry = std::make_shared<L2tEntry>(hca_, neighbour);
  refresh_l2t();
  return entry;
}

// An entry that the card refuses is written again at the next change. Until then its connections may time
// out.
void Network::refresh_l2t() {
  std::erase_if(l2t_entries_, [](const auto& each) { return each.second.expired(); });
  for (const auto& [address, weak_entry] : l2t_entries_) {
    const std::shared_ptr<L2tEntry> entry = weak_entry.lock();
    const Neighbour::State state = entry ? entry->neighbour->state() : Neighbour::State{};
    if (!state.resolved || state.mac == entry->written_mac) continue;
    const int error = try_quietly([&, &to = address] {
      write_l2t_entry(control_, port_, static_cast<uint32_t>(entry->index.start()), to, state.mac);
    });
    if (error != 0) continue;
    entry->written_mac = state.mac;
    entry->is_ready = true;
  }
  on_change_();
}

void Network::process() {
  const std::scoped_lock lock(mutex_);
  while (const auto message = rx_queue_.next()) {
    if (message->opcode == CPL_RX_PKT)
      try_quietly([&] { on_frame(untagged(message->bytes, port_.settings.vlan)); });
  }
  if (const Time now = clock_.now(); deadline() <= now) neighbours_.run_timers(now);
}

void Network::on_frame(std::span<const uint8_t> frame) {
  if (const auto discovery = wire::NeighbourMessage::parse(frame))
    neighbours_.reply_and_update(*discovery, clock_.now());
  else if (const auto reset = wire::tcp_reset_for(frame, self_))
    send(*reset);
}

void Network::arm() {
  const std::scoped_lock lock(mutex_);
  rx_queue_.arm();
}

// FW_ETH_TX_PKT_WR with CPL_TX_PKT_XT and the frame inline.
void Network::send(const wire::ControlFrame& frame) {
  constexpr uint32_t kTxPkt = uint32_t{CPL_TX_PKT_XT} << 24;
  constexpr uint64_t kNoChecksums = uint64_t{3} << 62;
  struct Wr {
    WrHeader header;
    Be64 unused;
    Be32 ctrl0, length;
    Be64 ctrl1;
    std::array<uint8_t, wire::ControlFrame::kMaxSize + 4> frame;
  };
  const std::vector<uint8_t> bytes = tagged({frame.bytes.data(), frame.size}, port_.settings.vlan);
  const size_t size = offsetof(Wr, frame) + bytes.size();
  Wr wr{WrHeader::of(FW_ETH_TX_PKT_WR, size, size - offsetof(Wr, ctrl0)), 0,
        kTxPkt | uint32_t{port_.channel} << 16 | CmdHeader::kOwnPf, static_cast<uint32_t>(bytes.size()),
        kNoChecksums};
  std::ranges::copy(bytes, wr.frame.begin());
  tx_queue_.post(bytes_of(wr).first(size));
}

}  // namespace rdmapmd::cxgb4
