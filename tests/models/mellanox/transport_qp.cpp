#include "models/mellanox/transport_qp.h"

namespace rdmapmd::model::mellanox {
namespace {

std::pmr::memory_resource& heap() { return *std::pmr::new_delete_resource(); }

std::optional<ibv_wc> poll_one(transport::CompletionQueue& cq) {
  ibv_wc wc{};
  return cq.poll({&wc, 1}) == 1 ? std::optional(wc) : std::nullopt;
}

}  // namespace

TransportQp::TransportQp(transport::Scheduler& scheduler, const transport::Stats& stats,
                         const Options& options)
    : stats_(stats),
      send_cq_(heap(), options.entries, events_),
      receive_cq_(heap(), 1, events_),
      qp_(scheduler,
          {.number = options.number,
           .pd = options.pd,
           .send = {.capacity = options.entries, .max_sge = options.max_sge},
           .send_cq = &send_cq_,
           .receive_cq = &receive_cq_,
           .receives =
               options.service == wire::Service::xrc ? nullptr : &receive_queue_of(options.receive_pd),
           .listener = events_,
           .service = options.service,
           .domain = options.domain}) {}

transport::ReceiveQueue& TransportQp::receive_queue_of(uint32_t pd) {
  const transport::ReceiveQueue::Options options{
      .pd = pd, .capacity = 2, .max_sge = 32, .listener = &events_};
  return receives_.try_emplace(pd, heap(), options).first->second;
}

bool TransportQp::on_packet(const wire::Packet& packet, uint32_t pd, std::optional<ReceiveWqe> next,
                            bool cq_is_full) {
  transport::ReceiveQueue& receives = receive_queue_of(pd);
  if (next)
    receives.post(
        {.wr_id = next->index, .sg_list = next->list.data(), .num_sge = static_cast<int>(next->list.size())});
  uint32_t unused = 0;
  const bool is_filled = cq_is_full && receive_cq_.push(unused, 0, false) != nullptr;
  const uint64_t too_long = stats_[transport::Stat::rx_drop_too_long];
  qp_.on_packet(packet, now());
  if (is_filled) poll_one(receive_cq_);
  const bool is_taken = next && receives.waiting() == 0;
  // The transport drops a UC message that does not fit. A card fails the receive, and with it the QP.
  if (stats_[transport::Stat::rx_drop_too_long] != too_long) {
    qp_.modify({.qp_state = IBV_QPS_ERR});
    too_short_ = poll_one(receive_cq_).value_or(ibv_wc{});
    too_short_->status = IBV_WC_LOC_LEN_ERR;
  }
  receives.clear();
  return is_taken;
}

std::optional<ibv_wc> TransportQp::poll_receive() {
  return too_short_ ? std::exchange(too_short_, std::nullopt) : poll_one(receive_cq_);
}

std::optional<ibv_wc> TransportQp::poll_send() { return poll_one(send_cq_); }

std::optional<Event> event_of(ibv_event_type event) {
  switch (event) {
    case IBV_EVENT_QP_FATAL: return Event::qp_fatal;
    case IBV_EVENT_QP_REQ_ERR: return Event::invalid_request;
    case IBV_EVENT_QP_ACCESS_ERR: return Event::access_error;
    case IBV_EVENT_COMM_EST: return Event::comm_established;
    case IBV_EVENT_SQ_DRAINED: return Event::sq_drained;
    default: return std::nullopt;
  }
}

}  // namespace rdmapmd::model::mellanox
