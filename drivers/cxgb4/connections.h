#pragma once

#include <list>

#include "cxgb4/connection.h"
#include "rdmadev/mailbox.h"

namespace rdmapmd::cxgb4 {

class Group;

// One poll group's connections and listeners. It finds the one that a message is about, and keeps their time.
class Connections : NonMovable {
 public:
  explicit Connections(Group& owner);

  // `begin` gives it its first step. If that throws, it has left no trace.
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
  // These two wait for the card. The first throws Failure.
  void listen(uint32_t server, const cm::SocketAddress& address, Endpoint& listener);
  void unlisten(uint32_t server, bool v6);

  // So does this. `arrive` runs in the other group, before that takes any message about the connection.
  void move(Connection& connection, Group& target, Mailbox::Job arrive);

  void on_message(const Message& message);
  // Some route has become ready or hopeless.
  void resume();
  [[nodiscard]] Time deadline() const { return deadline_; }
  // It allocates nothing.
  void set_timer(Connection& connection, Time deadline);
  void run_timers(Time now);

  // The card will say no more of any that has a tid.
  [[nodiscard]] bool are_quiet() const { return by_tid.empty(); }
  void abort_all();
  void on_double_tid();

  void on_device_failure() { std::ranges::for_each(all_, &Connection::on_device_failure); }

  Group& group;
  Offload offload;
  RangePool attempts{"numbers for new connections", 0, 1 << 13};
  std::map<uint32_t, Connection*> by_attempt, by_tid;
  UseCount half_open;
  List<ListItem<Connection>> awaiting_routes;

 private:
  bool take_syn(const Message& message);
  int await_server();
  void on_stranger(const Message& message);

  std::list<Connection> all_;
  Connection::Timers timers_;
  std::map<uint32_t, Endpoint*> listeners_;  // by server
  std::optional<int> server_status_;
  struct Move {
    uint32_t tid;
    std::shared_ptr<Mailbox> target;
  };
  std::optional<Move> move_;
  Time deadline_ = Time::max();
};

}  // namespace rdmapmd::cxgb4
