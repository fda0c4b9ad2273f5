#pragma once

#include <list>
#include <map>

#include "cxgb4/device.h"
#include "cxgb4/mpa.h"

namespace rdmapmd::cxgb4 {

class ConnectionTable;
class Endpoint;
class Qp;

// One offloaded TCP connection, from its first SYN until its TID is released. It is what struct c4iw_ep is in
// Linux, and may outlive its endpoint and its QP. A passive one is in its listener's list until the MPA
// request has arrived.
class Connection : public ListNode<Connection> {
 public:
  using Timers = std::multimap<Time, std::list<Connection>::iterator>;

  Connection(ConnectionTable& owner, const Offload::Path& own_path);

  // A connection begins with an active open, with a SYN that a listener got, or with take_over().
  void open(Endpoint& own, Qp& qp, MpaFrame request, Time timeout, std::shared_ptr<const void> port);
  void accept_syn(Endpoint& listener, uint32_t tid);
  // What a connection request needs to move to another poll group, after its MPA request has arrived.
  struct Request {
    Offload::Path path;
    std::shared_ptr<const L2tEntry> l2t;
    uint32_t tid;
    Offload::TcpState tcp;
    MpaFrame frame;
    Time deadline;
  };
  void take_over(Endpoint& own, const Request& request);
  [[nodiscard]] Request request() const {
    return {path, l2t_, tid_.value_or(0), tcp_, peer_mpa_, timer->first};
  }
  // Forgets the connection without releasing its TID, because another group has taken it over.
  void detach();
  // The application's answer to an MPA request.
  void accept(Qp& qp, MpaFrame reply);
  void reject(MpaFrame reply);

  // These three begin to end the connection: with a FIN, with a TERMINATE and a FIN, or with an RST. The QP
  // is told when the card has stopped using it.
  void close();
  void terminate(std::array<uint8_t, 2> reason);
  void abort(int cause = ECONNRESET);
  void forget_endpoint();

  void on_message(const Message& message);
  // Continues the open or the accept, if the L2T entry has become ready.
  void resume();
  void on_deadline();
  void on_device_failure();

  [[nodiscard]] const MpaFrame& peer_frame() const { return peer_mpa_; }
  [[nodiscard]] bool has_qp() const { return qp_ != nullptr; }
  [[nodiscard]] bool is_ending() const { return is_aborting() || close_ != Step::none; }
  [[nodiscard]] bool is_dead() const { return state_ == State::dead; }

  Offload::Path path;
  Timers::iterator timer;  // always in the table, at Time::max() while it is stopped
  Time time_wait{};
  std::optional<Use> in_backlog;  // counts it in its listener's backlog

 private:
  // How far the set-up has come. Code compares these, so their order matters. The names in capitals are those
  // of Linux's enum c4iw_ep_state, whose CLOSING and ABORTING are `close_` and `abort_` here.
  enum class State : uint8_t {
    resolving,     // waits for the next hop's MAC address
    connecting,    // CONNECTING: the TCP handshake
    mpa_wait,      // MPA_REQ_SENT or MPA_REQ_WAIT: waits for the peer's MPA frame
    mpa_req_rcvd,  // MPA_REQ_RCVD: waits for the application
    mpa_done,      // accepted or rejected; FPDU_MODE once `rdma_` is on
    dead           // DEAD
  };
  // RDMA mode, between the INIT and the FINI of FW_RI_INIT_WR.
  enum class Rdma : uint8_t { off, starting, on, stopping, stopped };
  // The progress of one request to the card.
  enum class Step : uint8_t { none, wanted, sent, done };

  // connection_start.cpp
  void on_act_open_rpl(const Message& message);
  void on_established(const Message& message);
  void on_data(std::span<const uint8_t> bytes);
  void on_mpa_reply();
  bool take_ird();
  void start_rdma();
  void on_rdma_started(int status);
  void send(const MpaFrame& frame);
  void send_flowc();

  // connection.cpp
  [[nodiscard]] bool is_aborting() const { return abort_ != Step::none || peer_aborted_; }
  void dispatch(const Message& message);
  void on_abort(const Message& message);
  void on_tcb(const Message& message);
  void advance();
  void send_abort_rpl();
  bool find_srq_index();
  void release_qp();
  void report_end(int cause);
  void finish();
  void start_timer(Time timeout);

  ConnectionTable& owner_;
  Offload& offload_;
  ListItem<Connection> awaiting_l2t_;
  Endpoint *endpoint_ = nullptr, *listener_ = nullptr;
  Qp* qp_ = nullptr;
  std::shared_ptr<const L2tEntry> l2t_;
  std::shared_ptr<const void> port_;  // keeps the local TCP port bound
  std::optional<Allocation> atid_;
  std::optional<Use> half_open_;
  std::optional<uint32_t> tid_;
  bool is_active_ = false, needs_flowc_ = false;
  Offload::TcpState tcp_{};
  std::vector<uint8_t> mpa_bytes_;
  MpaFrame local_mpa_, peer_mpa_;

  State state_ = State::resolving;
  Rdma rdma_ = Rdma::off;
  Step close_ = Step::none, abort_ = Step::none, get_tcb_ = Step::none;
  bool peer_closed_ = false, peer_aborted_ = false, owes_abort_rpl_ = false, has_reread_tcb_ = false;
  bool awaits_round_trip_ = false;
  uint32_t ird_taken_ = 0;  // reserved from Hca::free_ird
  uint32_t srq_index_ = 0;  // the RQT index of the SRQ receive that the QP held, or 0
  int cause_ = 0;           // the errno that the endpoint is told, or 0 for an orderly close
};

}  // namespace rdmapmd::cxgb4
