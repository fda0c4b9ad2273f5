#include "rdmadev/diagnostics.h"

#include <arpa/inet.h>

#include "rdmadev/tracepoints/emit.h"
#include "support/names.h"
#include "support/verbs_rules.h"

namespace rdmapmd {
namespace {

bool has_too_many(int num_sge, uint32_t most) { return static_cast<uint32_t>(num_sge) > most; }

bool is_atomic(const ibv_send_wr& wr) {
  return wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
         wr.opcode == IBV_WR_ATOMIC_WRITE;
}

// The drivers' posts return only an errno, to stay fast. So this repeats their checks to find what is wrong
// with the WR.
std::string fault_in(const Qp& qp, const ibv_qp_attr& now, const ibv_send_wr& wr) {
  constexpr unsigned kFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
  if (now.qp_state < IBV_QPS_RTS) return "the QP has not reached RTS: connect it first";
  if (has_too_many(wr.num_sge, now.cap.max_send_sge))
    return fmt::format("it has {} SGEs, and max_send_sge is {}", wr.num_sge, now.cap.max_send_sge);
  if ((wr.send_flags & ~kFlags) != 0)
    return fmt::format("send_flags {:#x} are not supported", wr.send_flags & ~kFlags);
  uint64_t length = 0;
  for (const PackedSge& sge : sges_of(wr)) length += sge.length;
  const bool sends = wr.opcode == IBV_WR_SEND || wr.opcode == IBV_WR_SEND_WITH_IMM;
  const bool reads = wr.opcode == IBV_WR_RDMA_READ || is_atomic(wr) || wr.opcode == RDMAPMD_WR_FLUSH;
  if ((qp.type == IBV_QPT_UD && !sends) ||
      (qp.type == IBV_QPT_UC && (reads || wr.opcode == IBV_WR_SEND_WITH_INV)))
    return fmt::format("a {} QP does not take the opcode {}", qp.type == IBV_QPT_UD ? "UD" : "UC",
                       static_cast<int>(wr.opcode));
  if (is_atomic(wr) && length != sizeof(uint64_t))
    return fmt::format("an atomic has 8 bytes, and this has {}", length);
  if (reads && now.max_rd_atomic == 0)
    return "the QP's max_rd_atomic is 0: raise it, or give the connection an initiator_depth";
  if ((wr.send_flags & IBV_SEND_INLINE) != 0 && length > now.cap.max_inline_data)
    return fmt::format("it has {} bytes inline, and max_inline_data is {}", length, now.cap.max_inline_data);
  if (qp.type == IBV_QPT_UD)
    return fmt::format("it lacks an address handle of the QP's PD, or its {} bytes exceed the port's MTU",
                       length);
  return fmt::format("its {} bytes exceed max_msg_sz, or an operand does not suit the opcode {}", length,
                     static_cast<int>(wr.opcode));
}

ibv_qp_attr current_attributes(Qp& qp) {
  ibv_qp_attr now = qp.attributes;
  std::ignore = qp.refresh(now);
  return now;
}

}  // namespace

std::string address_text(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool v4 = IN6_IS_ADDR_V4MAPPED(&gid);
  return inet_ntop(v4 ? AF_INET : AF_INET6, &gid.raw[v4 ? 12 : 0], text.data(), text.size());
}

std::string address_text(const sockaddr& address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const auto& v4 = reinterpret_cast<const sockaddr_in&>(address);
  const void* ip = &v4.sin_addr;
  if (address.sa_family == AF_INET6) ip = &reinterpret_cast<const sockaddr_in6&>(address).sin6_addr;
  if (inet_ntop(address.sa_family, ip, text.data(), text.size()) == nullptr) return "";
  return fmt::format("{} port {}", text.data(), ntohs(v4.sin_port));
}

std::string why_refused(Qp& qp, const ibv_send_wr& wr, int error) {
  return fmt::format("QP {:#x} refuses a send WR: {}", qp.number,
                     qp.type == IBV_QPT_XRC_RECV ? "an XRC target has no send queue"
                     : error == EOPNOTSUPP
                         ? fmt::format("the adapter does not have the opcode {}", static_cast<int>(wr.opcode))
                         : fault_in(qp, current_attributes(qp), wr));
}

std::string why_refused(Qp& qp, const ibv_recv_wr& wr, int /*error*/) {
  const uint32_t most = qp.attributes.cap.max_recv_sge;
  return fmt::format("QP {:#x} refuses a receive WR: {}", qp.number,
                     qp.has_srq || qp.type == IBV_QPT_XRC_SEND || qp.type == IBV_QPT_XRC_RECV
                         ? "it has no receive queue of its own: post to the SRQ"
                     : has_too_many(wr.num_sge, most)
                         ? fmt::format("it has {} SGEs, and max_recv_sge is {}", wr.num_sge, most)
                         : "the QP is in RESET: move it to INIT first");
}

std::string why_refused(Srq& srq, const ibv_recv_wr& wr, int /*error*/) {
  const uint32_t most = value_of(srq.query()).max_sge;
  return fmt::format("SRQ {} refuses a receive WR: {}", srq.serial,
                     has_too_many(wr.num_sge, most)
                         ? fmt::format("it has {} SGEs, and max_sge is {}", wr.num_sge, most)
                         : "it is fed from a mempool, and takes no posts");
}

void Qp::set_error(const std::function<std::string()>& describe) noexcept {
  if (error_text) return;
  try_quietly([&] {
    error_text = std::make_unique<const std::string>(describe());
    kQpLog(RTE_LOG_WARNING, "QP {:#x} has failed at {}", number, *error_text);
  });
}

void Qp::on_error_cqe(const ibv_wc& wc) noexcept {
  if (wc.status == IBV_WC_WR_FLUSH_ERR) return;
  rdmadev_trace_qp_failure(number, wc.vendor_err, 0, 0, 0);
  set_error([&] {
    return fmt::format("a WR: the card reports {:?}, with vendor_err {:#x}",
                       std::string_view(name_of(wc.status)), wc.vendor_err);
  });
}

void Qp::raise(ibv_event_type event) noexcept {
  events.raise(event);
  if (event == IBV_EVENT_QP_FATAL || event == IBV_EVENT_QP_REQ_ERR || event == IBV_EVENT_QP_ACCESS_ERR)
    set_error(
        [=] { return fmt::format("an event: the adapter reports {:?}", std::string_view(name_of(event))); });
}

}  // namespace rdmapmd
