#pragma once

#include <thread>

#include "end.h"
#include "options.h"

namespace testrdma {

// The out-of-band control connection between two hosts: kernel TCP, with one JSON value on each line.
//
// The kernel still acknowledges the segments of a stopped process, so each end also sends spaces between the
// values as a heartbeat. A peer that is silent for --patience seconds has failed.
class Channel {
 public:
  // Retries for --patience seconds, so that the two ends can be started in any order.
  static std::unique_ptr<Channel> connect(const Options& options);
  // Waits for a client. Returns null if a signal ends testrdma first.
  static std::unique_ptr<Channel> accept(const Options& options);

  // Takes ownership of the socket. `peer` is "server" or "client".
  Channel(int socket, std::string_view peer, std::chrono::seconds patience);

  // The client's calls. ask() sends a request and returns the reply. leave() comes last, and tells the server
  // why the client failed, if it did.
  Json ask(const Json& request);
  void leave(const std::string& failure = "");

  // Answers the client's requests until it leaves. Throws Failure if the client failed or was lost.
  void serve(const Rpc& end);
  void shut_down();

 private:
  [[nodiscard]] int socket() const { return fileno(socket_.get()); }
  void start_heartbeat();
  // Waits for poll() events on the socket. Returns false on a timeout.
  [[nodiscard]] bool wait_for(short events) const;
  [[noreturn]] void give_up(const std::string& cause);
  void write(const Json& value);
  Json read();

  Owned<FILE, fclose> socket_;
  std::string_view peer_;
  std::chrono::seconds timeout_;
  std::string input_;
  std::string lost_;  // why the connection was given up
  std::mutex writing_;
  std::jthread heartbeat_;
};

}  // namespace testrdma
