#pragma once

#include <optional>

#include "end.h"

namespace testrdma {

// The control connection between two hosts: TCP through the kernel, with one JSON value to a line.
class Channel {
 public:
  // Tries for some seconds, so that the two ends can be started in any order.
  static Channel connect(const std::string& host, uint16_t port);
  // Nothing, if a signal asks testrdma to end first.
  static std::optional<Channel> accept(const std::string& address, uint16_t port);

  Json ask(const Json& request);
  // Answers the client until it leaves, or until hang_up().
  void serve(const Ask& end);
  void hang_up();

 private:
  explicit Channel(int socket);
  void write(const Json& value);
  std::optional<Json> read();

  Owned<FILE, fclose> input_;
};

}  // namespace testrdma
