// The selftest's traffic between two QPs.
#pragma once

#include "testrdma/selftest/qp_server.h"

namespace testrdma::selftest {

// One of the two QPs of a check, on this host or on the peer.
struct Party {
  // Sends a request to the QP's server, and returns the result.
  Json operator()(std::string_view verb, Json arguments = Json::object()) const;

  Rpc server;
  unsigned qp;
  unsigned patience;
  bool is_card;
};

struct Check {
  std::string_view name;
  // Throws Failure, or Skipped if one of the adapters lacks what it needs.
  void (*run)(const Party& requester, const Party& responder);
};

// Returns all checks, with the simplest first.
std::span<const Check> checks();

// The longest ACK timeout with which a QP uses up its retries within `patience` seconds.
uint8_t ack_timeout_within(unsigned patience);

}  // namespace testrdma::selftest
