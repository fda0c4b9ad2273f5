// The MADs of InfiniBand's communication manager (CM), and the IP addressing that the RDMA CM puts in them.
// Linux has the same layouts in include/rdma/ibta_vol1_c12.h. "Local" and "remote" are as the sender sees
// them.
#pragma once

#include <optional>

#include "wire/address.h"

namespace rdmapmd::cm {

using wire::Address;

template <size_t kSize>
using Bytes = std::array<uint8_t, kSize>;

// The Q_Key of QP1.
inline constexpr uint32_t kGsiQkey = 0x80010000;

enum class AttributeId : uint16_t { req = 0x10, mra, rej, rep, rtu, dreq, drep, sidr_req, sidr_rep };

// The reasons that this CM sends, of those in Linux's enum ib_cm_rej_reason.
enum class RejReason : uint16_t {
  no_resources = 3,
  timeout = 4,
  invalid_comm_id = 6,
  invalid_service_id = 8,
  invalid_transport_type = 9,
  stale_conn = 10,
  invalid_gid = 12,
  invalid_mtu = 26,
  consumer_defined = 28
};

// The Local and Remote Communication IDs. Every message begins with its sender's ID. The recipient's follows,
// except in a REQ and the two SIDR messages.
struct CommIds {
  Be32 sender;
  Be32 recipient;
};

// A management datagram of the CM class.
struct Mad {
  static constexpr Bytes<4> kCmSend{1, 7, 2, 3};  // base version, class, class version, method

  Bytes<4> version_class_method = kCmSend;
  Be32 status = 0;
  Be64 transaction_id;
  Be16 attr_id;
  Be16 reserved = 0;
  Be32 attr_mod = 0;  // the ECE options of a REQ or a REP
  Bytes<232> data{};

  [[nodiscard]] AttributeId attribute_id() const { return AttributeId{uint16_t{attr_id}}; }

  template <class Message>
  [[nodiscard]] const Message& as() const {
    return view<Message>(data.data());
  }

  template <class Message>
  static Mad of(const Message& message, uint64_t tid, AttributeId attribute_id = Message::kAttributeId) {
    Mad mad{.transaction_id = tid, .attr_id = static_cast<uint16_t>(attribute_id)};
    view<Message>(mad.data.data()) = message;
    return mad;
  }
};
static_assert(sizeof(Mad) == 256);

// The RDMA CM's header at the start of the private data of a REQ or SIDR_REQ (Linux: struct cma_hdr).
struct IpCmHeader {
  // In the header an IPv4 address follows 12 zero bytes. This returns it IPv4-mapped.
  [[nodiscard]] Address read(const Address& field) const {
    return ip_version >> 4 == 4 ? Address::of(field.ipv4()) : field;
  }

  uint8_t version;
  uint8_t ip_version;  // in the high four bits
  Be16 source_port;
  Address source;
  Address destination;
};

// REQ: a request for a connection. The path fields are those of the primary path.
struct Req {
  static constexpr AttributeId kAttributeId = AttributeId::req;
  // Transport service types. With kExtended, the extended transport type applies, and kXrc is one of those.
  static constexpr uint8_t kRc = 0, kUc = 1, kExtended = 3, kXrc = 1;

  // The QP type that the passive side needs, or nothing if the transport type is not supported.
  [[nodiscard]] std::optional<ibv_qp_type> passive_qp_type() const {
    const int type = timeout_type_and_flow_control >> 1 & 3;
    if (type == kExtended && (cm_retries_and_srq & 7) == kXrc) return IBV_QPT_XRC_RECV;
    return type <= kUc ? std::optional(type == kUc ? IBV_QPT_UC : IBV_QPT_RC) : std::nullopt;
  }

  CommIds ids;  // the ECE vendor ID takes the place of the recipient's ID
  Be64 service_id;
  Be64 guid;
  Bytes<8> unused;
  Be32 qpn_and_responder_resources;
  Be32 initiator_depth;  // the low byte
  Bytes<3> unused2;
  uint8_t timeout_type_and_flow_control;  // 5, 2 and 1 bits
  Be32 psn_timeout_and_retries;           // 24, 5 and 3 bits
  Be16 pkey;
  uint8_t mtu_and_rnr_retries;  // 4, 1 unused and 3 bits
  uint8_t cm_retries_and_srq;   // 4 and 1 bits, and 3 for an extended type
  Be32 lids;
  Address source_gid;
  Address destination_gid;
  Be32 flow_label_and_rate;  // 20, 6 unused and 6 bits
  uint8_t traffic_class;
  uint8_t hop_limit;
  uint8_t sl_and_subnet_local;
  uint8_t ack_timeout;  // the high five bits
  Bytes<44> alternate_path;
  IpCmHeader ip;
  Bytes<56> private_data;
};
static_assert(sizeof(Req) == sizeof(Mad::data));

// REP: the reply that accepts a REQ.
struct Rep {
  static constexpr AttributeId kAttributeId = AttributeId::rep;

  // The ECE vendor id is spread over the spare low bytes of three fields.
  [[nodiscard]] uint32_t vendor_id() const {
    return (qpn & 0xff) << 16 | (eecn & 0xff) << 8 | (starting_psn & 0xff);
  }
  void add_vendor_id(uint32_t id) {
    qpn = qpn | (id >> 16 & 0xff);
    eecn = eecn | (id >> 8 & 0xff);
    starting_psn = starting_psn | (id & 0xff);
  }

  CommIds ids;
  Be32 qkey;
  Be32 qpn;   // in the high 24 bits, like the next two
  Be32 eecn;  // an XRC target's QPN goes here, and not in `qpn`
  Be32 starting_psn;
  uint8_t responder_resources;
  uint8_t initiator_depth;
  uint8_t delay_and_flow_control;  // 5, 2 unused and 1 bit
  uint8_t rnr_retries_and_srq;     // 3, 1 and 4 unused bits
  Be64 guid;
  Bytes<196> private_data;
};
static_assert(sizeof(Rep) == sizeof(Mad::data));

// Which message a REJ or an MRA responds to, in the high two bits.
enum class ResponseTo : uint8_t { req = 0, rep = 0x40, other = 0x80 };

// REJ: rejects a REQ or a REP, or abandons a connection attempt.
struct Rej {
  static constexpr AttributeId kAttributeId = AttributeId::rej;

  CommIds ids;
  ResponseTo response_to;
  uint8_t ari_length;  // of the additional reject information (ARI), in the high seven bits
  Be16 reason;
  // The ARI of a timeout is the sender's CA GUID. Linux needs it to find a REQ that it has not answered yet
  // (cm_acquire_rejected_id).
  Be64 guid;
  Bytes<64> ari_rest;
  Bytes<148> private_data;
};
static_assert(sizeof(Rej) == sizeof(Mad::data));

// MRA (message receipt acknowledgement): the REQ or REP has arrived, and its response will take longer.
struct Mra {
  static constexpr AttributeId kAttributeId = AttributeId::mra;

  CommIds ids;
  ResponseTo response_to;
  uint8_t timeout;  // the high five bits
};

// DREQ: a request to disconnect. A DREP and an RTU (ready to use) consist of CommIds alone.
struct Dreq {
  static constexpr AttributeId kAttributeId = AttributeId::dreq;

  CommIds ids;
  Be32 remote_qpn;  // the high 24 bits
};

// SIDR_REQ (service ID resolution): asks for the QPN and Q_Key of a UD service.
struct SidrReq {
  static constexpr AttributeId kAttributeId = AttributeId::sidr_req;

  Be32 id;
  Be16 pkey;
  Be16 unused;
  Be64 service_id;
  IpCmHeader ip;
  Bytes<180> private_data;
};
static_assert(sizeof(SidrReq) == sizeof(Mad::data));

// SIDR_REP: the response to a SIDR_REQ. The status `unsupported` means that nobody listens.
struct SidrRep {
  static constexpr AttributeId kAttributeId = AttributeId::sidr_rep;
  enum class Status : uint8_t { success, unsupported, reject, no_qp };

  Be32 id;
  Status status;
  Bytes<3> unused;
  Be32 qpn;  // the high 24 bits
  Be64 service_id;
  Be32 qkey;
  Bytes<72> additional_info;
  Bytes<136> private_data;
};
static_assert(sizeof(SidrRep) == sizeof(Mad::data));

// What a driver steers a MAD by: the recipient's communication ID or, if that is 0, the service ID and IP
// address of a listener.
struct Recipient {
  uint32_t id;
  uint64_t service = 0;
  Address ip{};
  uint32_t scope = 0;  // not on the wire, so only the sender knows it

  // A REJ sent before our REP arrived has neither our communication ID nor a service ID. Any poll group may
  // hold its REQ, so all of them must see it.
  static bool needs_broadcast(const Mad& mad) {
    return mad.attribute_id() == AttributeId::rej && of(mad).id == 0;
  }

  static Recipient of(const Mad& mad) {
    switch (mad.attribute_id()) {
      case AttributeId::req: return listener_for(mad.as<Req>());
      case AttributeId::sidr_req: return listener_for(mad.as<SidrReq>());
      case AttributeId::sidr_rep: return {mad.as<SidrRep>().id};
      default: return {mad.as<CommIds>().recipient};
    }
  }

  template <class Message>
  static Recipient listener_for(const Message& request) {
    return {0, request.service_id, request.ip.read(request.ip.destination)};
  }
};

}  // namespace rdmapmd::cm
