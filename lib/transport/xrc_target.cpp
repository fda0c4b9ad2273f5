#include "transport/xrc_target.h"

namespace rdmapmd::transport {

namespace {

using namespace std::chrono_literals;

// A packet that is further ahead of the expected PSN is dropped. The requester retransmits it.
constexpr uint32_t kMaxPsnsAhead = 4096;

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
      owner_(owner) {
  const ibv_qp_state state = std::exchange(attributes.qp_state, IBV_QPS_RTR);
  qp.modify(attributes);
  attributes.qp_state = state;
  modify(attributes);
}

void TargetShard::modify(const ibv_qp_attr& attributes) {
  if (failed_ || attributes.qp_state == IBV_QPS_RTR) return;
  failed_ = attributes.qp_state == IBV_QPS_ERR;
  qp.modify(attributes);
}

[[gnu::flatten]] void TargetShard::on_packet(const wire::Packet& packet, Time now) {
  if (!load_shared()) [[unlikely]]
    return qp.connection_.stats.add(Stat::rx_drop_qp_state);
  if (must_wait(packet.bth().psn())) [[unlikely]]
    return buffer_packet(packet, now);
  qp.on_packet(packet, now);
  // The shared sequence is written once for a whole burst, when the reorder queue runs.
  reorder_queue_.busy_.push_back(*this);
}

[[gnu::flatten]] const wire::Bth* const* TargetShard::on_run(const wire::Run& run,
                                                             const wire::Bth* const* from) {
  if (!load_shared() || must_wait((*from)->psn())) return from;
  const wire::Bth* const* left = qp.on_run(run, from);
  if (left != from) reorder_queue_.busy_.push_back(*this);
  return left;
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

[[gnu::noinline]] void TargetShard::buffer_packet(const wire::Packet& packet, Time now) {
  Stats& stats = qp.connection_.stats;
  if (failed_) return stats.add(packet.icrc_ok() ? Stat::rx_drop_qp_state : Stat::rx_drop_icrc);
  if (!qp.responder_.has_out_of_order()) waiting_since_ = kNever;
  const Stat outcome = qp.responder_.buffer_out_of_order(packet);
  stats.add(outcome);
  if (outcome == Stat::rx_kept_early) reorder_queue_.last_change_ = now;
  reorder_queue_.busy_.push_back(*this);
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
    owner_.on_failure();
  }
}

// Executes the buffered packets that are now in order.
void TargetShard::resume(Time now) {
  Responder& responder = qp.responder_;
  if (!load_shared()) return responder.drop_buffered();
  if (responder.has_out_of_order() && !busy_elsewhere_) {
    const wire::Psn before = responder.expected_psn();
    responder.execute_buffered();
    if (responder.expected_psn() != before) qp.note_first_packet();
    qp.reschedule();
  }
  publish();
  if (waiting_since_ == kNever) reorder_queue_.last_change_ = waiting_since_ = now;
  if (responder.has_out_of_order()) {
    if (!qp.connection_.is_lossless() && now - waiting_since_ >= reorder_queue_.gap_timeout_)
      responder.report_gap();
    reorder_queue_.busy_.push_back(*this);
  }
  qp.reschedule();
}

}  // namespace rdmapmd::transport
