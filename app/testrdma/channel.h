#pragma once

#include <thread>

#include "end.h"
#include "options.h"

namespace testrdma {

// The control connection between two hosts: TCP through the kernel, with one JSON value to a line.
//
// A stopped process still has its segments acknowledged, so each end also sends spaces between the values as
// a heartbeat. An end that is silent for --patience has failed.
class Channel {
 public:
  // Tries for some seconds, so that the two ends can be started in any order.
  static std::unique_ptr<Channel> connect(const Options& options);
  // Null if a signal asks testrdma to end first.
  static std::unique_ptr<Channel> accept(const Options& options);

  // Takes the socket. `peer` is "server" or "client".
  Channel(int socket, std::string_view peer, std::chrono::seconds patience);

  // For the client. It ends with leave(), which gives the cause of its failure, if any.
  Json ask(const Json& request);
  void leave(const std::string& failure = "");

  // Answers the client until it leaves. Throws Failure unless it has succeeded.
  void serve(const Ask& end);
  void hang_up();

 private:
  [[nodiscard]] int socket() const { return fileno(socket_.get()); }
  void start_heartbeat();
  // False if the patience runs out.
  [[nodiscard]] bool wait_for(short events) const;
  [[noreturn]] void give_up(const std::string& cause);
  void write(const Json& value);
  Json read();

  Owned<FILE, fclose> socket_;
  std::string_view peer_;
  std::chrono::seconds patience_;
  std::string input_;
  std::string lost_;  // why the connection was given up
  std::mutex writing_;
  std::jthread heartbeat_;
};

}  // namespace testrdma
