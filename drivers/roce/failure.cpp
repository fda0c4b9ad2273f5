#include "roce/failure.h"

#include "rdmadev/keepalive.h"
#include "rdmadev/tracepoints/emit.h"
#include "support/names.h"

namespace rdmapmd::roce {
namespace {

using transport::QpFailure;

// Indexed by transport::Cause. Telemetry carries at most 127 bytes of each, including the prefix "the peer
// reports that ".
constexpr std::array kCauses{
    "the cause is not known",
    "no memory region has that key",
    "the key belongs to another PD, or its window to another QP",
    "the range is outside the key's memory region",
    "the key's memory region does not allow this access",
    "the key's memory is no longer mapped",
    "the responder's qp_access_flags do not allow this operation",
    "more reads and atomics are outstanding than the responder's max_dest_rd_atomic",
    "the address of an atomic is not a multiple of 8",
    "a packet has the wrong length: give both QPs the same path_mtu",
    "the request is malformed, or is not supported",
    "the message is longer than its receive WR",
    "the receive WR's L_Key does not allow a local write to its buffer",
    "the XRC domain has no SRQ with that number",
    "the SRQ has failed or was destroyed",
    "a CQ has overrun: make it as large as its work queues together",
    "the key is not that of a type 2 window which this QP may invalidate",
    "the window cannot be bound with that key, range and access",
    "the response does not match the request",
    "no receive WR is posted, and rnr_retry is used up",
    "the peer does not answer: check that it is polled, and both QPs' addresses, numbers, PSNs and states",
    "the next hop does not answer ARP or neighbour discovery: check the address, VLAN and cable",
    "the peer's process has exited, or never had that QP",
    "the peer gets small packets but not large ones: the wire's MTU is probably too small for path_mtu",
    "the peer answers, but the same packet was lost on every retry",
    "it cannot execute the request"};
static_assert(kCauses.size() == static_cast<size_t>(transport::Cause::unexplained) + 1);

std::string describe_request(const QpFailure& failure) {
  using enum QpFailure::Side;
  // Indexed by wire::Operation.
  constexpr std::array kOperations{"send",          "RDMA write",   "RDMA read", "compare-and-swap",
                                   "fetch-and-add", "atomic write", "FLUSH"};
  if (failure.side == neither) return "a work queue";
  const bool is_keepalive = failure.side == requester && failure.wr_id == Keepalives::wr_id();
  const std::string request = fmt::format(
      "{} {} with PSN {:#x}", failure.side == requester ? "its" : "the peer's",
      is_keepalive ? "keepalive" : name_in(kOperations, fmt::underlying(failure.operation), "request"),
      failure.psn.value());
  if (failure.key_type == QpFailure::Key::none || is_keepalive) return request;
  return fmt::format("{} ({} bytes at {:#x}, {} {:#x})", request, failure.length, failure.address,
                     failure.key_type == QpFailure::Key::lkey ? "L_Key" : "R_Key", failure.key);
}

}  // namespace

std::string describe(const QpFailure& failure) {
  const bool found_by_peer = (failure.vendor_err & transport::kFoundByPeer) != 0;
  // Another kind of adapter names no cause, so its NAK looks like ours for an unknown key.
  const bool may_be_other = found_by_peer && failure.cause() == transport::Cause::unknown_key;
  return fmt::format("{}: {}{}{}", describe_request(failure), found_by_peer ? "the peer reports that " : "",
                     name_in(kCauses, fmt::underlying(failure.cause())),
                     may_be_other ? " (a card or Linux says that of a wrong range or access too)" : "");
}

void trace_failure(uint32_t qp, const QpFailure& failure) {
  rdmadev_trace_qp_failure(qp, failure.vendor_err, failure.psn.value(), failure.key, failure.address);
}

}  // namespace rdmapmd::roce
