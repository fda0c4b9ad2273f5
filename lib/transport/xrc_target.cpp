#include "transport/xrc_target.h"

namespace rdmapmd::transport {

namespace {

using namespace std::chrono_literals;

// A packet that is further ahead of the expected PSN, or that exceeds the thread's limit of buffered packets,
// is dropped. The requester retransmits it.
constexpr uint32_t kMaxPsnsAhead = 4096;
constexpr uint32_t kMaxEarlyPackets = 16384;

}  // namespace

Time ReorderQueue::longest_sleep(Time now) const {
  return busy() ? std::clamp<Time>((now - last_change_) / 4, 20us, 10ms) : kNever;
}

void ReorderQueue::run(Time now) {
  List<TargetShard> due;
  due.take_all_of(busy_);
  while (!due.empty()) {
    TargetShard& target = due.front();
    target.unlink();
    target.resume(now);
  }
}

TargetShard::TargetShard(Scheduler& scheduler, ReorderQueue& reorder_queue, Owner& owner, uint32_t number,
                         std::atomic<ResponderSequence>& shared, uint32_t epoch, ibv_qp_attr attributes)
    : qp(scheduler, {.number = number, .listener = owner, .service = wire::Service::xrc, .domain = &owner}),
      shared_(shared),
      seen_(first_sequence(epoch, attributes.rq_psn)),
      reorder_queue_(reorder_queue),
      owner_(owner),
      early_(&reorder_queue.memory_) {
  const ibv_qp_state state = std::exchange(attributes.qp_state, IBV_QPS_RTR);
  qp.modify(attributes);
  attributes.qp_state = state;
  modify(attributes);
}

TargetShard::~TargetShard() { drop_early(); }

void TargetShard::modify(const ibv_qp_attr& attributes) {
  if (failed_ || attributes.qp_state == IBV_QPS_RTR) return;
  failed_ = attributes.qp_state == IBV_QPS_ERR;
  qp.modify(attributes);
  if (failed_) drop_early();
}

[[gnu::flatten]] void TargetShard::on_packet(const wire::Packet& packet, Time now) {
  if (!load_shared()) [[unlikely]]
    return qp.connection_.stats.add(Stat::rx_drop_qp_state);
  if (must_wait(packet.bth().psn())) [[unlikely]]
    return buffer_early(packet, now);
  qp.on_packet(packet, now);
  // The shared sequence is written once for a whole burst, when the reorder queue runs.
  reorder_queue_.busy_.push_back(*this);
}

void TargetShard::detach_srq(const ReceiveQueue& srq) {
  qp.detach_srq(srq);
  if (load_shared()) publish();
}

bool TargetShard::load_shared() {
  const ResponderSequence current = shared_.load(std::memory_order_acquire);
  if (current == seen_) [[likely]]
    return true;
  if (current.epoch != seen_.epoch) return false;
  seen_ = current;
  busy_elsewhere_ = current.busy != 0;
  waiting_since_ = kNever;
  qp.responder_.skip_to({wire::Psn(current.expected), static_cast<uint32_t>(current.msn)});
  return true;
}

// Whether a packet must wait for other shards. A duplicate need not.
bool TargetShard::must_wait(wire::Psn psn) const {
  const wire::Psn expected = qp.responder_.expected_psn();
  return psn == expected ? busy_elsewhere_ : psn - expected < kMaxPsnsAhead;
}

[[gnu::noinline]] void TargetShard::buffer_early(const wire::Packet& packet, Time now) {
  Stats& stats = qp.connection_.stats;
  if (!packet.icrc_ok()) return stats.add(Stat::rx_drop_icrc);
  if (failed_) return stats.add(Stat::rx_drop_qp_state);
  const wire::Psn psn = packet.bth().psn();
  auto after = early_.end();
  while (after != early_.begin() && psn.precedes(std::prev(after)->bth.psn())) --after;
  if (after != early_.begin() && std::prev(after)->bth.psn() == psn)
    return stats.add(Stat::rx_drop_duplicate);
  if (reorder_queue_.early_packets_ == kMaxEarlyPackets) return stats.add(Stat::rx_drop_out_of_sequence);
  if (early_.empty()) waiting_since_ = kNever;
  try {
    EarlyPacket early{
        packet.bth(), {}, {packet.payload, packet.payload + packet.size, &reorder_queue_.memory_}};
    std::copy_n(packet.extensions(), packet.traits.extension_size, early.extension.begin());
    early_.insert(after, std::move(early));
  } catch (const std::bad_alloc&) {
    return stats.add(Stat::rx_drop_out_of_sequence);
  }
  stats.add(Stat::rx_kept_early);
  ++reorder_queue_.early_packets_;
  reorder_queue_.last_change_ = now;
  reorder_queue_.busy_.push_back(*this);
}

void TargetShard::drop_early() {
  reorder_queue_.early_packets_ -= static_cast<uint32_t>(early_.size());
  early_.clear();
}

// Only a shard that has just executed the expected packet, or that marked the sequence busy, may write it. So
// the compare-and-swap fails only if the QP was reset meanwhile, or if the peer sent the same PSN to two
// shards.
void TargetShard::publish() {
  const Responder& responder = qp.responder_;
  const auto [expected, msn] = responder.position();
  if (expected.value() != seen_.expected || (seen_.busy != 0 && !busy_elsewhere_)) {
    const ResponderSequence next{expected.value() & wire::Psn::kMask, msn & wire::Psn::kMask,
                                 !responder.is_idle(), seen_.epoch};
    if (ResponderSequence before = seen_; next != seen_ && shared_.compare_exchange_strong(before, next)) {
      seen_ = next;
      waiting_since_ = kNever;
    }
  }
  if (!responder.is_idle()) [[unlikely]] {
    if (responder.has_output()) reorder_queue_.busy_.push_back(*this);
    if (qp.state() != IBV_QPS_ERR || std::exchange(failed_, true)) return;
    drop_early();
    owner_.on_failure();
  }
}

// Executes the buffered packets whose turn has come. Each is acknowledged even without AckReq, because
// another shard may have answered the requester's AckReq while it waited.
void TargetShard::resume(Time now) {
  if (!load_shared()) return drop_early();
  publish();
  while (!early_.empty() && !must_wait(early_.front().bth.psn())) {
    const EarlyPacket early = std::move(early_.front());
    early_.pop_front();
    --reorder_queue_.early_packets_;
    if (early.bth.psn() != qp.responder_.expected_psn()) continue;
    qp.on_packet({nullptr, nullptr, &early.bth, early.payload.data(),
                  static_cast<uint32_t>(early.payload.size()), wire::traits_of(early.bth.opcode)},
                 now);
    qp.responder_.acknowledge_all();
    publish();
  }
  if (waiting_since_ == kNever) reorder_queue_.last_change_ = waiting_since_ = now;
  if (!early_.empty()) {
    if (now - waiting_since_ >= reorder_queue_.gap_timeout_) qp.responder_.nak_sequence_error();
    reorder_queue_.busy_.push_back(*this);
  }
  qp.reschedule();
}

}  // namespace rdmapmd::transport
