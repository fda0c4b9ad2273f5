#include "mlx4/card_events.h"

#include "common/mellanox/hcr/infiniband_port.h"
#include "common/mellanox/log.h"
#include "wire/headers.h"

namespace rdmapmd::mlx4 {

using namespace mellanox;

// The output of GET_OP_REQ. The only known type of request changes a multicast group, and has an MGM entry.
struct CardEvents::Request {
  static constexpr uint16_t kAddToMcg = 0x26;
  static constexpr uint32_t kRemove = 1 << 24;

  Reserved<20> reserved0;
  Be16 token;
  Reserved<4> reserved1;
  Be16 type;
  Reserved<8> reserved2;
  Be32 members_count;  // the top byte has the protocol and kRemove
  Reserved<8> reserved3;
  wire::Address gid;
  std::array<Be32, 248> members;
};

CardEvents::CardEvents(HcrAdapter& adapter) : adapter_(adapter) {
  adapter.async_eq.on_card_event = [this](const Eqe& eqe) { handle(eqe); };
}

void CardEvents::handle(const Eqe& eqe) {
  constexpr uint8_t kWarming = 0, kBadCable = 1, kUnsupportedCable = 2;
  constexpr uint32_t kClientReregister = 1 << 3;
  const uint32_t port = eqe.number & 0xff;
  if (eqe.type == EqeType::op_required) {
    if (const int error = try_quietly([this] { serve_request(); }); error != 0)
      kLog(RTE_LOG_WARNING, "cannot serve a request of the firmware: {}", std::strerror(error));
  } else if (eqe.type == EqeType::port_management) {
    CardPort* const own = adapter_.port;
    if (own != nullptr && own->is_infiniband && own->number == port && eqe.subtype == PortInfo::kAttrId &&
        (eqe.changes & kClientReregister) != 0)
      static_cast<InfinibandPort*>(own)->on_client_reregister();
  } else if (eqe.type == EqeType::fatal_warning && eqe.subtype == kWarming) {
    ++temperature_warnings;
    kLog(RTE_LOG_ERR, "the card is at {} degrees Celsius, and its threshold is {}: check its cooling",
         eqe.number >> 16, eqe.number & 0xffff);
  } else if (eqe.type == EqeType::recoverable_error &&
             (eqe.subtype == kBadCable || eqe.subtype == kUnsupportedCable)) {
    ++cable_warnings;
    kLog(RTE_LOG_WARNING, "the cable of port {} is {}", port,
         eqe.subtype == kBadCable ? "bad" : "not supported");
  } else {
    kLog(RTE_LOG_WARNING, "the card reports the unknown event {:#x}, subtype {:#x}",
         static_cast<unsigned>(eqe.type), eqe.subtype);
  }
}

// Each event stands for one request, which is acknowledged with an errno (mlx4_opreq_action).
void CardEvents::serve_request() {
  constexpr uint8_t kAcknowledge = 1;
  Hcr& hcr = adapter_.hca.hcr;
  const auto request = hcr.query<Request>({Opcode::GET_OP_REQ});
  const int error =
      (request.type & 0xfff) != Request::kAddToMcg ? EINVAL : try_quietly([&] { change_mcg(request); });
  hcr.run({Opcode::GET_OP_REQ, uint32_t{request.token} << 16 | static_cast<uint32_t>(error), kAcknowledge});
}

void CardEvents::change_mcg(const Request& request) {
  constexpr uint32_t kEthernet = 1;
  const uint32_t protocol = request.members_count >> 30, count = request.members_count & wire::kQpNumberMask;
  if (protocol > kEthernet || count > request.members.size())
    throw Failure(EINVAL, "the firmware asks for {} QPs of protocol {}", count, protocol);
  for (const uint32_t member : std::span(request.members).first(count)) {
    const uint32_t qp = member & wire::kQpNumberMask;
    if ((request.members_count & Request::kRemove) != 0)
      members_.erase({request.gid, qp});
    else
      members_.try_emplace({request.gid, qp}, adapter_.mcg,
                           McgTable::Destination{request.gid, protocol == kEthernet}, qp);
  }
}

}  // namespace rdmapmd::mlx4
