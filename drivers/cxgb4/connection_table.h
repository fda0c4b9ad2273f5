#pragma once

#include <list>

#include "cxgb4/connection.h"
#include "rdmadev/mailbox.h"

namespace rdmapmd::cxgb4 {

class Group;

// One poll group's connections and listeners, by TID, ATID and STID. It dispatches CPL messages to them, and
// runs their timers.
class ConnectionTable : NonMovable {
 public:
  explicit ConnectionTable(Group& owner);

  // Creates a connection, and calls `begin` to start it. If that throws, the connection is removed again.
  template <class Begin>
  Connection& add(const Offload::Path& path, Begin begin) {
    Connection& connection = all_.emplace_back(*this, path);
    Rollback listed([this] { all_.pop_back(); });
    connection.timer = timers_.emplace(Time::max(), std::prev(all_.end()));
    Rollback timed([&] { timers_.erase(connection.timer); });
    begin(connection);
    timed.cancel();
    listed.cancel();
    return connection;
  }
  // These two wait for the card's reply. The first throws Failure.
  void listen(uint32_t stid, const cm::SocketAddress& address, Endpoint& listener);
  void unlisten(uint32_t stid, bool v6);

  // Hands a connection to another group, and waits for the card. `arrive` runs in that group before it
  // handles any message for the connection.
  void move(Connection& connection, Group& target, Mailbox::Job arrive);

  void on_message(const Message& message);
  // Retries the connections that wait for an L2T entry. Call it when a next hop is resolved or has failed.
  void resume();
  [[nodiscard]] Time deadline() const { return deadline_; }
  // Does not allocate.
  void set_timer(Connection& connection, Time deadline);
  void run_timers(Time now);

  // True when no connection holds a TID, so that none awaits a message from the card.
  [[nodiscard]] bool has_no_tids() const { return by_tid.empty(); }
  void abort_all();
  void on_duplicate_tid();

  void on_device_failure() { std::ranges::for_each(all_, &Connection::on_device_failure); }

  Group& group;
  Offload offload;
  RangePool atids{"ATIDs for new connections", 0, 1 << 13};
  std::map<uint32_t, Connection*> by_atid, by_tid;
  UseCount half_open;
  List<ListItem<Connection>> awaiting_l2t;

 private:
  bool on_pass_accept_req(const Message& message);
  int await_server_reply();
  void on_unknown_tid(const Message& message);

  std::list<Connection> all_;
  Connection::Timers timers_;
  std::map<uint32_t, Endpoint*> listeners_;  // by STID
  std::optional<int> server_status_;         // of the last reply about a server
  // The hand-over that awaits its CPL_SET_TCB_RPL.
  struct Move {
    uint32_t tid;
    std::shared_ptr<Mailbox> target;
  };
  std::optional<Move> move_;
  Time deadline_ = Time::max();
};

}  // namespace rdmapmd::cxgb4
