// InfiniBand's connection management datagrams, and the IP addressing that Linux puts in them.
#pragma once

#include <optional>

#include "wire/address.h"

namespace rdmapmd::cm {

using wire::Address;

template <size_t kSize>
using Bytes = std::array<uint8_t, kSize>;

inline constexpr uint32_t kGsiQkey = 0x80010000;

enum class AttributeId : uint16_t { req = 0x10, mra, rej, rep, rtu, dreq, drep, sidr_req, sidr_rep };

enum class RejReason : uint16_t {
  no_resources = 3,
  timeout = 4,
  invalid_id = 6,
  no_listener = 8,
  invalid_type = 9,
  stale = 10,
  invalid_gid = 12,
  invalid_mtu = 26,
  consumer = 28
};

// Every message begins with its sender's id. All but the two that open an exchange go on with the
// recipient's.
struct CommIds {
  Be32 sender;
  Be32 recipient;
};

struct Mad {
  static constexpr Bytes<4> kCmSend{1, 7, 2, 3};  // base version, class, class version, method

  Bytes<4> preamble = kCmSend;
  Be32 status = 0;
  Be64 transaction;
  Be16 attribute;
  Be16 reserved = 0;
  Be32 modifier = 0;  // the ECE options of a REQ or a REP
  Bytes<232> data{};

  [[nodiscard]] AttributeId attribute_id() const { return AttributeId{uint16_t{attribute}}; }

  template <class Message>
  [[nodiscard]] const Message& as() const {
    return view<Message>(data.data());
  }

  template <class Message>
  static Mad of(const Message& message, uint64_t transaction_id,
                AttributeId attribute_id = Message::kAttributeId) {
    Mad mad{.transaction = transaction_id, .attribute = static_cast<uint16_t>(attribute_id)};
    view<Message>(mad.data.data()) = message;
    return mad;
  }
};
static_assert(sizeof(Mad) == 256);

// It takes the start of a request's private data. An IPv4 address has zeros before it.
struct IpHeader {
  [[nodiscard]] Address read(const Address& field) const {
    return ip_version >> 4 == 4 ? Address::of(field.ipv4()) : field;
  }

  uint8_t version;
  uint8_t ip_version;  // in the high four bits
  Be16 source_port;
  Address source;
  Address destination;
};

// REQ
struct Req {
  static constexpr AttributeId kAttributeId = AttributeId::req;
  // Types of transport. XRC is the first of the extended ones.
  static constexpr uint8_t kRc = 0, kUc = 1, kExtended = 3, kXrc = 1;

  [[nodiscard]] std::optional<ibv_qp_type> answering_type() const {
    const int type = timeout_type_and_flow_control >> 1 & 3;
    if (type == kExtended && (cm_retries_and_srq & 7) == kXrc) return IBV_QPT_XRC_RECV;
    return type <= kUc ? std::optional(type == kUc ? IBV_QPT_UC : IBV_QPT_RC) : std::nullopt;
  }

  CommIds ids;  // with the ECE vendor id in place of a recipient
  Be64 service;
  Be64 guid;
  Bytes<8> unused;
  Be32 qp_and_responder_resources;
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
  uint8_t service_level;
  uint8_t ack_timeout;  // the high five bits
  Bytes<44> alternate_path;
  IpHeader ip;
  Bytes<56> private_data;
};
static_assert(sizeof(Req) == sizeof(Mad::data));

// REP
struct Rep {
  static constexpr AttributeId kAttributeId = AttributeId::rep;

  // The ECE vendor id is spread over the spare low bytes of three fields.
  [[nodiscard]] uint32_t vendor_id() const {
    return (qp & 0xff) << 16 | (xrc_target & 0xff) << 8 | (psn & 0xff);
  }
  void add_vendor_id(uint32_t id) {
    qp = qp | (id >> 16 & 0xff);
    xrc_target = xrc_target | (id >> 8 & 0xff);
    psn = psn | (id & 0xff);
  }

  CommIds ids;
  Be32 qkey;
  Be32 qp;          // the high 24 bits, as in the next two
  Be32 xrc_target;  // in place of `qp`
  Be32 psn;
  uint8_t responder_resources;
  uint8_t initiator_depth;
  uint8_t delay_and_flow_control;  // 5, 2 unused and 1 bit
  uint8_t rnr_retries_and_srq;     // 3, 1 and 4 unused bits
  Be64 guid;
  Bytes<196> private_data;
};
static_assert(sizeof(Rep) == sizeof(Mad::data));

// What a REJ or an MRA is about, in the high two bits.
enum class About : uint8_t { request = 0, reply = 0x40, other = 0x80 };

// REJ
struct Rej {
  static constexpr AttributeId kAttributeId = AttributeId::rej;

  CommIds ids;
  About about;
  uint8_t detail_size;  // the high seven bits
  Be16 reason;
  Be64 guid;  // the detail of a timeout, by which Linux finds a request that it has not answered
  Bytes<64> more_detail;
  Bytes<148> private_data;
};
static_assert(sizeof(Rej) == sizeof(Mad::data));

// MRA: the answer will take a while.
struct Mra {
  static constexpr AttributeId kAttributeId = AttributeId::mra;

  CommIds ids;
  About about;
  uint8_t timeout;  // the high five bits
};

// DREQ. RTU and DREP are just Ids.
struct Dreq {
  static constexpr AttributeId kAttributeId = AttributeId::dreq;

  CommIds ids;
  Be32 recipients_qp;  // the high 24 bits
};

// SIDR_REQ
struct SidrReq {
  static constexpr AttributeId kAttributeId = AttributeId::sidr_req;

  Be32 id;
  Be16 pkey;
  Be16 unused;
  Be64 service;
  IpHeader ip;
  Bytes<180> private_data;
};
static_assert(sizeof(SidrReq) == sizeof(Mad::data));

// SIDR_REP
struct SidrRep {
  static constexpr AttributeId kAttributeId = AttributeId::sidr_rep;
  enum class Status : uint8_t { found, no_listener, rejected, no_qp };

  Be32 id;
  Status status;
  Bytes<3> unused;
  Be32 qp;  // the high 24 bits
  Be64 service;
  Be32 qkey;
  Bytes<72> detail;
  Bytes<136> private_data;
};
static_assert(sizeof(SidrRep) == sizeof(Mad::data));

// Who a message is for: an endpoint by its id or, where that is 0, whoever listens for a service at an
// address.
struct Recipient {
  uint32_t id;
  uint64_t service = 0;
  Address ip{};
  uint32_t scope = 0;  // which only the sender knows

  // A peer that gives up before our reply knows no id, and names no service. Any poll group may have its
  // request.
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
    return {0, request.service, request.ip.read(request.ip.destination)};
  }
};

}  // namespace rdmapmd::cm
