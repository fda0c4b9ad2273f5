#pragma once

#include <optional>
#include <stdexcept>

#include "sim/host.h"
#include "support/dice.h"
#include "support/require.h"

namespace rdmapmd::test {

// One to three elements that cover `whole`. Some may be empty.
std::vector<ibv_sge> split(const ibv_sge& whole, Dice& dice);

// One direction of a connection: random requests, and the checker of what becomes of them. It knows only
// what verbs promises, and throws when a promise is broken.
class Flow {
 public:
  static constexpr uint32_t kLargestMessage = 12'000;

  struct Plan {
    uint32_t requests;
    uint32_t mtu;
    bool xrc;
    bool poisoned;  // one request is faulty
  };

  Flow(Host& from, Host& to, transport::QueuePair& qp, const Plan& plan, Dice& dice);

  void post_some();
  void on_sent(const ibv_wc& wc);
  void on_received(const ibv_wc& wc, size_t srq, std::span<const uint8_t> buffer);
  void check_at_end() const;

  [[nodiscard]] bool all_posted() const { return requests_.size() == plan_.requests; }
  [[nodiscard]] std::optional<ibv_wc_status> failure() const { return failure_; }
  [[nodiscard]] size_t successes() const { return succeeded_; }

 private:
  struct Request {
    ibv_send_wr wr{};
    ibv_sge local{};
    Bytes data;  // that it sends, or must fetch
    ibv_wc_status due = IBV_WC_SUCCESS;

    [[nodiscard]] bool takes_receive() const;
    [[nodiscard]] bool fetches() const { return wr.opcode >= IBV_WR_RDMA_READ; }
  };

  Request invent(bool last);
  void predict(Request& request, uint32_t offset);
  void poison(Request& request);
  void succeed(size_t index);

  Host& from_;
  Host& to_;
  transport::QueuePair& qp_;
  Plan plan_;
  Dice& dice_;
  ibv_sge remote_;
  Bytes model_;  // the remote memory, once all that is posted has run
  size_t poisoned_at_;
  bool reading_ = false;  // since the last fence
  std::vector<Request> requests_;
  size_t completed_ = 0;
  size_t succeeded_ = 0;
  size_t received_ = 0;  // requests before this have arrived, or take no receive
  std::optional<ibv_wc_status> failure_;
};

}  // namespace rdmapmd::test
