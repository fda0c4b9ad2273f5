#pragma once

#include <optional>
#include <stdexcept>

#include "sim/host.h"
#include "support/require.h"
#include "support/rng.h"

namespace rdmapmd::test {

// Splits a buffer into one to three SGEs. Some may be empty.
std::vector<ibv_sge> split(const ibv_sge& whole, Rng& rng);

// One direction of a connection: it posts random WRs, and checks their completions and effects. It knows only
// what verbs guarantees, and throws when a guarantee is broken.
class Flow {
 public:
  static constexpr uint32_t kMaxMessage = 12'000;

  struct Plan {
    uint32_t requests;
    uint32_t mtu;
    bool xrc;
    bool has_bad_wr;  // one WR is made to fail
  };

  Flow(Host& from, Host& to, transport::QueuePair& qp, const Plan& plan, Rng& rng);

  void post_some();
  void on_send_cqe(const ibv_wc& wc);
  void on_receive_cqe(const ibv_wc& wc, size_t srq, std::span<const uint8_t> buffer);
  void check_at_end() const;

  [[nodiscard]] bool all_posted() const { return requests_.size() == plan_.requests; }
  [[nodiscard]] std::optional<ibv_wc_status> failure() const { return failure_; }
  [[nodiscard]] size_t successes() const { return succeeded_; }

 private:
  struct Request {
    ibv_send_wr wr{};
    ibv_sge local{};
    Bytes data;  // what it sends, or what it must read
    ibv_wc_status expected = IBV_WC_SUCCESS;

    [[nodiscard]] bool takes_receive() const;
    [[nodiscard]] bool is_rd_atomic() const { return wr.opcode >= IBV_WR_RDMA_READ; }
  };

  Request random_request(bool last);
  void predict(Request& request, uint32_t offset);
  void make_bad(Request& request);
  void check_success(size_t index);

  Host& from_;
  Host& to_;
  transport::QueuePair& qp_;
  Plan plan_;
  Rng& rng_;
  ibv_sge remote_;
  Bytes model_;  // the remote memory after every posted WR has executed
  size_t bad_wr_at_;
  bool reading_ = false;  // an RDMA read has been posted since the last fence
  std::vector<Request> requests_;
  size_t completed_ = 0;
  size_t succeeded_ = 0;
  size_t received_ = 0;  // the WRs before this index have arrived, or consume no receive
  std::optional<ibv_wc_status> failure_;
};

}  // namespace rdmapmd::test
