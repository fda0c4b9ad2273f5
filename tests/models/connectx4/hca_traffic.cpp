// The HCA's doorbells and its main loop, which transmits packets and steers received ones.
#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {

void Hca::ring(uint32_t uar, size_t offset, const Block& bytes, unsigned size) {
  constexpr size_t kArmCq = 0x20, kArmEq = 0x40, kUpdateEq = 0x48, kBlueFlame = 0x800;
  require(uars.find(uar) != nullptr, "UAR {} is not allocated", uar);
  if (size == 4 && (offset == kArmEq || offset == kUpdateEq))
    return eqs[bytes[{0, 1}]]->update(uar, bytes[{1, 3}], offset == kArmEq);
  if (size == 8 && offset == kArmCq) return cqs[bytes[{4, 4}]]->arm(uar, bytes[{0, 4}]);
  require(size == 8 && offset >= kBlueFlame, "{} bytes may not be written at {:#x} of a UAR", size, offset);
  ring_send_queue(uar, offset, bytes);
}

// A BlueFlame register has two halves, and a doorbell goes to the start of either.
void Hca::ring_send_queue(uint32_t uar, size_t offset, const Block& bytes) {
  constexpr size_t kHalf = 0x100;
  if (offset % kHalf != 0) {
    const auto begun = blue_flames_.find(uar);
    require(caps.bf && begun != blue_flames_.end() && begun->second.next_offset == offset,
            "a write at {:#x} of a UAR is neither a doorbell nor part of a BlueFlame WQE", offset);
    begun->second.next_offset += 8;
    return begun->second.queue->check_blue_flame(offset % kHalf, bytes);
  }
  const uint32_t number = bytes[ctrl_seg::kQpn];
  Sq* sq = sqs.find(number);
  blue_flames_[uar] = {sq != nullptr ? &sq->ring(uar, bytes) : &qps[number]->ring(uar, bytes), offset + 8};
}

bool Hca::step() {
  port.step();
  for (const uint32_t number : std::exchange(pending_sqs, {}))
    if (Sq* sq = sqs.find(number)) sq->work();
  for (const uint32_t number : std::exchange(pending_rqs, {}))
    if (Rq* rq = rqs.find(number)) rq->work();
  for (const uint32_t number : std::exchange(pending_qps, {}))
    if (Qp* qp = qps.find(number)) qp->work();
  const bool has_looped = !port.loopback.empty();
  for (Bytes& frame : std::exchange(port.loopback, {})) receive(std::move(frame), false);
  bool is_active = run_transport(default_counters->scheduler);
  for (const auto& [number, set] : counter_sets) is_active |= run_transport(set->scheduler);
  if (is_active) connections.for_each([](Qp& qp) { qp.write_completions(); });
  for (const uint32_t number : std::exchange(overrun_qps, {}))
    if (Qp* qp = qps.find(number)) qp->fail(Event::qp_fatal);
  return is_active || has_looped;
}

// The clock is read once. With two readings a timer could expire between them, and its completions would be
// missed.
bool Hca::run_transport(transport::Scheduler& scheduler) {
  constexpr int kBatches = 8;
  const transport::Time start = mellanox::TransportQp::now();
  const bool is_active = scheduler.has_output() || scheduler.deadline() <= start;
  scheduler.run_timers(start);
  for (int i = 0; i < kBatches && scheduler.has_output(); ++i) {
    scheduler.fill(batch, mellanox::TransportQp::now());
    send_batch();
  }
  return is_active;
}

void Hca::send_batch() {
  for (const wire::TxPacket& packet : batch.packets())
    port.send_packet(static_cast<const Path&>(*packet.route), packet);
  batch.clear();
  mkeys.bounce_buffers.flush();
}

void Hca::receive(Bytes frame, bool is_from_cable) {
  const auto rx = port.accept(std::move(frame), is_from_cable);
  if (!rx) return;
  if (rx->version == 0) return steering.receive(*rx);
  const auto packet = rx->packet();
  if (!packet) return;
  const uint32_t number = packet->bth().destination_qp();
  if (number != wire::kMulticastQp) {
    Qp* qp = number == wire::kGsiQp ? qp1 : qps.find(number);
    if (qp != nullptr) qp->on_packet(*rx, *packet);
  } else if (const auto group = multicast_groups_.find(rx->destination); group != multicast_groups_.end()) {
    for (const Ref<Qp>& member : group->second) member->on_packet(*rx, *packet);
  }
}

}  // namespace rdmapmd::model::connectx4
