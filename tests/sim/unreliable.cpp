#include "sim/unreliable.h"

#include "support/require.h"

namespace rdmapmd::test {
namespace {

// One run of simulate_unreliable().
class UnreliableRun {
 public:
  UnreliableRun(Rng& rng, const Impairments& impairments, wire::Service service)
      : rng_(rng),
        is_ud_(service == wire::Service::ud),
        network_(impairments, rng),
        attributes_{.path_mtu = static_cast<ibv_mtu>(rng.between(IBV_MTU_256, IBV_MTU_1024)),
                    .rq_psn = 0xffffff - rng.below(60),
                    .dest_qp_num = kNumber},
        largest_((is_ud_ ? 128U : 512U) << attributes_.path_mtu) {
    attributes_.sq_psn = attributes_.rq_psn;
    qp_ = &sender_.connect(kNumber, attributes_, service);
    receiver_.connect(kNumber, attributes_, service);
    for (uint64_t id = 0; id < kReceives; ++id) {
      buffers_.push_back(receiver_.allocate(largest_ + kGrh));
      to_repost_.push_back(id);
    }
  }

  void run(UnreliableOutcome& outcome) {
    using namespace std::chrono_literals;
    const uint32_t count = rng_.between(1, 40);
    for (Time now{}; now != transport::kNever;) {
      for (; !to_repost_.empty() && rng_.percent(90); to_repost_.pop_back())
        require(receiver_.srq.post(
                    {.wr_id = to_repost_.back(), .sg_list = &buffers_[to_repost_.back()], .num_sge = 1}) == 0,
                "a polled receive's slot is free");
      if (messages_.size() < count) post();
      for (Frame& frame : sender_.emit(now)) network_.send(std::move(frame), receiver_, now);
      for (const ibv_wc& wc : sender_.poll())
        require(wc.status == IBV_WC_SUCCESS && wc.wr_id == completed_++,
                "each send completes, once and in order");
      network_.deliver(now);
      for (const ibv_wc& wc : receiver_.poll()) on_receive_cqe(wc);
      now = messages_.size() < count ? now + 1us * rng_.below(50) : network_.next_arrival();
    }
    check_at_end(outcome);
  }

 private:
  static constexpr uint32_t kNumber = 2, kReceives = 8, kGrh = 40;

  struct Message {
    ibv_sge source, target;  // `target` is only for an RDMA write
    uint32_t arrivals = 0;
  };

  void post() {
    const uint32_t size = rng_.among({0U, rng_.below(70), rng_.below(largest_), largest_});
    const bool writes = !is_ud_ && rng_.percent(30);
    Message& message = messages_.emplace_back(
        Message{sender_.allocate(size), writes ? receiver_.allocate(size) : ibv_sge{}});
    rng_.fill(sender_.bytes(message.source));
    ibv_ah handle{};
    ibv_send_wr wr{.wr_id = messages_.size() - 1,
                   .sg_list = &message.source,
                   .num_sge = 1,
                   .opcode = writes ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM,
                   .send_flags = IBV_SEND_SIGNALED};
    wr.imm_data = static_cast<uint32_t>(wr.wr_id);
    if (is_ud_) wr.wr.ud = {&handle, kNumber, 0};
    if (writes) wr.wr.rdma = {message.target.addr, message.target.lkey};
    int error = 0;
    require(qp_->post_send({&wr, 1}, error) == 1, "a queue with room takes a WR");
  }

  void on_receive_cqe(const ibv_wc& wc) {
    require(wc.status == IBV_WC_SUCCESS && wc.imm_data < messages_.size(), "only what was sent arrives");
    Message& message = messages_[wc.imm_data];
    const std::span arrived =
        message.target.addr != 0
            ? receiver_.bytes(message.target)
            : receiver_.bytes(buffers_.at(wc.wr_id)).first(wc.byte_len).subspan(is_ud_ ? kGrh : 0);
    require(std::ranges::equal(arrived, sender_.bytes(message.source)), "a message arrives whole and intact");
    if (message.arrivals++ == 0 && wc.imm_data < latest_) ++reordered_;
    latest_ = std::max(latest_, wc.imm_data);
    to_repost_.push_back(wc.wr_id);
  }

  // On UC an impaired frame can lose two messages: its own, and the one that it interrupts.
  void check_at_end(UnreliableOutcome& outcome) const {
    uint64_t lost = 0, duplicated = 0;
    for (const Message& message : messages_) {
      lost += message.arrivals == 0 ? 1 : 0;
      duplicated += std::max(message.arrivals, 1U) - 1;
    }
    require(completed_ == messages_.size(), "every send completes");
    require(duplicated <= network_.duplicated(),
            "only a frame that the network duplicates can duplicate a message");
    require(reordered_ <= network_.impaired(), "only a frame that the network delays can reorder a message");
    require(lost <= (is_ud_ ? 1U : 2U) * network_.impaired() +
                        receiver_.stats[transport::Stat::rx_drop_no_receive],
            "a message is lost only by an impairment, or is counted as dropped");
    outcome = {outcome.sent + messages_.size(), outcome.arrived + messages_.size() - lost,
               outcome.duplicated + duplicated, outcome.reordered + reordered_};
  }

  Rng& rng_;
  const bool is_ud_;
  Network network_;
  ibv_qp_attr attributes_;
  const uint32_t largest_;
  Host sender_{0, 1}, receiver_{1, kReceives};
  transport::QueuePair* qp_ = nullptr;
  std::vector<ibv_sge> buffers_;
  std::vector<uint64_t> to_repost_;
  std::vector<Message> messages_;
  uint64_t completed_ = 0, reordered_ = 0;
  uint32_t latest_ = 0;
};

}  // namespace

void simulate_unreliable(Rng& rng, const Impairments& impairments, wire::Service service,
                         UnreliableOutcome& outcome) {
  UnreliableRun(rng, impairments, service).run(outcome);
}

}  // namespace rdmapmd::test
