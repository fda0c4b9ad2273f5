#pragma once

#include <list>
#include <map>

#include "cxgb4/device.h"
#include "cxgb4/mpa.h"

namespace rdmapmd::cxgb4 {

class Connections;
class Endpoint;
class Qp;

// One offloaded TCP connection, from its first SYN until the card has been given its tid back. It may outlive
// its endpoint and its QP. It is in a listener's list until its request has come.
class Connection : public ListNode<Connection> {
 public:
  using Timers = std::multimap<Time, std::list<Connection>::iterator>;

  Connection(Connections& owner, const Offload::Path& own_path);

  // A connection begins with one of these two.
  void open(Endpoint& own, Qp& qp, MpaFrame request, Time patience, std::shared_ptr<const void> port);
  void answer_syn(Endpoint& listener, uint32_t tid);
  // Or with what another group knew of it when its request had come.
  struct Request {
    Offload::Path path;
    std::shared_ptr<const Route> route;
    uint32_t tid;
    Offload::Flow flow;
    MpaFrame frame;
    Time deadline;
  };
  void take_over(Endpoint& own, const Request& request);
  [[nodiscard]] Request request() const {
    return {path, route_, tid_.value_or(0), flow_, theirs_, timer->first};
  }
  // It is another group's now.
  void give_up();
  // A passive one then gets one of these.
  void accept(Qp& qp, MpaFrame reply);
  void reject(MpaFrame reply);

  // Each begins to end it. The QP is told when the card has let go of it.
  void close();
  void terminate(std::array<uint8_t, 2> reason);
  void abort(int cause = ECONNRESET);
  void forget_endpoint();

  void on_message(const Message& message);
  // Goes on if its route has become ready.
  void resume();
  void on_deadline();
  void on_device_failure();

  [[nodiscard]] const MpaFrame& peer_frame() const { return theirs_; }
  [[nodiscard]] bool has_qp() const { return qp_ != nullptr; }
  [[nodiscard]] bool is_ending() const { return is_aborting() || close_ != Step::none; }
  [[nodiscard]] bool is_quiet() const { return phase_ == Phase::finished; }

  Offload::Path path;
  Timers::iterator timer;  // its own, running or not
  Time time_wait{};
  std::optional<Use> in_backlog;  // of the listener whose list it is in

 private:
  enum class Phase : uint8_t { routing, shaking_hands, exchanging, asked, agreed, finished };
  enum class Rdma : uint8_t { off, starting, on, stopping, stopped };
  enum class Step : uint8_t { none, wanted, sent, done };

  // connection_start.cpp
  void on_open_failed(const Message& message);
  void on_established(const Message& message);
  void on_data(std::span<const uint8_t> bytes);
  void on_reply();
  void start_rdma();
  void on_rdma_started(int status);
  void send(const MpaFrame& frame);
  void describe();

  // connection.cpp
  [[nodiscard]] bool is_aborting() const { return abort_ != Step::none || peer_aborted_; }
  void take(const Message& message);
  void on_abort(const Message& message);
  void on_state(const Message& message);
  void advance();
  void answer_abort();
  bool learn_held_receive();
  void let_go_of_qp();
  void report_end(int cause);
  void finish();
  void wait_at_most(Time patience);

  Connections& owner_;
  Offload& offload_;
  ListItem<Connection> awaiting_route_;
  Endpoint *endpoint_ = nullptr, *listener_ = nullptr;
  Qp* qp_ = nullptr;
  std::shared_ptr<const Route> route_;
  std::shared_ptr<const void> port_;
  std::optional<Number> attempt_;
  std::optional<Use> half_open_;
  std::optional<uint32_t> tid_;
  bool is_active_ = false, is_undescribed_ = false;
  Offload::Flow flow_{};
  std::vector<uint8_t> arrived_;
  MpaFrame ours_, theirs_;

  Phase phase_ = Phase::routing;
  Rdma rdma_ = Rdma::off;
  Step close_ = Step::none, abort_ = Step::none, state_read_ = Step::none;
  bool peer_closed_ = false, peer_aborted_ = false, owes_abort_reply_ = false, has_read_state_ = false;
  bool awaits_round_trip_ = false;
  uint32_t held_ = 0;
  int cause_ = 0;
};

}  // namespace rdmapmd::cxgb4
