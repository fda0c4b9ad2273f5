#include "cxgb4/base/offload.h"

#include <netinet/in.h>

namespace rdmapmd::cxgb4 {

namespace {

constexpr uint32_t kReceiveWindow = 256 << 10, kWindowScale = 3, kSendWindow = 128 << 10;
constexpr uint16_t kNoVlan = 0xfff;
constexpr uint8_t kOfIpv6 = 0x80;

template <class Body>
struct Cpl {
  RequestHead head;
  Be64 unused;
  Be32 opcode_and_id;
  Body body;
};

template <class Body = Be32>
Cpl<Body> cpl(uint32_t opcode, uint32_t id, uint32_t flow, const Body& body = {}) {
  return {RequestHead::of(RequestHead::tcp, sizeof(Cpl<Body>), sizeof(Be32) + sizeof(Body), flow), 0,
          opcode << 24 | id, body};
}

template <class Address, class Options>
struct Opening {
  Be16 local_port, peer_port;
  Address local, peer;
  Options options;
};

template <class Options>
void post_opening(Control& control, uint32_t opcode, uint32_t id, const Offload::Path& path,
                  const Options& options) {
  const auto& [local, peer, route, traffic_class, mss] = path;
  if (local.ip.is_ipv4())
    return control.post(bytes_of(
        cpl(opcode, id, 0,
            Opening<Be32, Options>{local.port, peer.port, local.ip.ipv4(), peer.ip.ipv4(), options})));
  control.post(
      bytes_of(cpl(opcode | kOfIpv6, id, 0,
                   Opening<wire::Address, Options>{local.port, peer.port, local.ip, peer.ip, options})));
}

uint32_t header_bytes(const Offload::Path& path) { return path.local.ip.is_ipv4() ? 40 : 60; }

// With the first MPA frame, this puts the FPDUs on a boundary of 8 bytes.
uint32_t first_sequence() { return (arc4random() & ~7U) + 3; }

}  // namespace

uint16_t exit_towards(const Port& port, const wire::Address& address) {
  return static_cast<uint16_t>(port.channel + (port.settings.owns(address) ? 4 : 0));
}

void write_route(Control& control, const Port& port, uint32_t route, const wire::Address& address,
                 const wire::Mac& mac) {
  constexpr uint32_t kAnswered = 1 << 12;
  struct Body {
    Be16 port, index, vlan;
    wire::Mac mac;
  };
  const Body body{static_cast<uint16_t>(exit_towards(port, address) << 8), static_cast<uint16_t>(route),
                  port.settings.vlan != 0 ? static_cast<uint16_t>(port.settings.vlan) : kNoVlan, mac};
  control.run(bytes_of(cpl(0x12, uint32_t{control.reply_queue()} << 14 | kAnswered | route, 0, body)));
}

void Offload::listen(uint32_t server, const cm::SocketAddress& address) {
  constexpr uint64_t kAsksThisQueue = 1 << 22 | 1;
  post_opening(control_, 0x01, server, {address},
               std::array<Be64, 2>{uint64_t{port_.channel} << 2, kAsksThisQueue | queue_ << 2});
}

void Offload::unlisten(uint32_t server, bool v6) {
  control_.post(bytes_of(cpl<Be32>(0x09, server, 0, ((v6 ? 1U << 14 : 0) | queue_) << 16)));
}

// The card places data faster where a segment's is a multiple of 8 bytes.
uint64_t Offload::first_options(const Path& path) const {
  constexpr uint64_t kKeepsAlive = uint64_t{1} << 54, kDelaysAcks = 1 << 5, kDirectPlacement = 5 << 8;
  const uint32_t mtu =
      std::min(port_.settings.mtu, path.peer_mss != 0 ? path.peer_mss + header_bytes(path) : UINT32_MAX);
  const auto is_aligned = [&](size_t index) { return (facts_.mtus[index] - header_bytes(path)) % 8 == 0; };
  auto index = static_cast<size_t>(
      std::max<ptrdiff_t>(std::ranges::upper_bound(facts_.mtus, mtu) - facts_.mtus.begin() - 1, 0));
  if (index != 0 && !is_aligned(index) && is_aligned(index - 1)) --index;
  return uint64_t{index} << 60 | kKeepsAlive | uint64_t{kWindowScale} << 50 | uint64_t{path.route} << 36 |
         uint64_t{port_.source_mac_index} << 28 | uint64_t{path.traffic_class} >> 2 << 22 |
         kReceiveWindow >> 10 << 12 | kDirectPlacement | kDelaysAcks | uint64_t{port_.channel} << 2;
}

uint32_t Offload::second_options() const {
  constexpr uint32_t kValid = 1U << 31, kScales = 1 << 28, kGivesSequence = 1 << 18, kTahoe = 1 << 14,
                     kGivesQueue = 1 << 10;
  return kValid | kScales | kGivesSequence | kTahoe | kGivesQueue | queue_;
}

// The card looks a connection up by those fields too that its filter mode names.
uint64_t Offload::filter_tuple(const Path& path) const {
  const uint32_t vlan = port_.settings.vlan;
  const std::array<std::pair<unsigned, uint64_t>, 6> widths_and_values{
      {{1, 0},
       {3, exit_towards(port_, path.peer.ip)},
       {17, 0},
       {17, vlan != 0 ? 1 << 16 | vlan : 0},
       {8, 0},
       {8, IPPROTO_TCP}}};
  uint64_t tuple = 0;
  for (unsigned field = 0, shift = 0; const auto& [width, value] : widths_and_values)
    if ((facts_.filter_mode >> field++ & 1) != 0) tuple |= value << std::exchange(shift, shift + width);
  return tuple;
}

void Offload::open(uint32_t attempt, const Path& path) {
  struct Options {
    Be64 first;
    Be32 sequence, second;
    Be64 tuple, unused;
  };
  post_opening(control_, 0x03, queue_ << 14 | attempt, path,
               Options{first_options(path), first_sequence(), second_options(), filter_tuple(path) << 24});
}

void Offload::accept(uint32_t tid, const Path& path) {
  struct Body {
    Be32 second;
    Be64 first;
    Be32 sequence, unused;
  };
  control_.post(bytes_of(cpl(0x02, tid, tid, Body{second_options(), first_options(path), first_sequence()})));
}

void Offload::describe(uint32_t tid, const Path& path, const Flow& flow) {
  struct Request {
    RequestHead head;
    std::array<Words, 9> parameters;
  };
  const auto given = [](uint32_t name, uint32_t value) { return Words{name << 24, value}; };
  const uint32_t mss = std::max(facts_.mtus[flow.options >> 12] - header_bytes(path), 128U);
  control_.post_in_stream(
      bytes_of(Request{RequestHead::of(RequestHead::flow, sizeof(Request), 9, tid),
                       {given(0, Head::kOwnFunction), given(1, port_.channel), given(2, port_.channel),
                        given(3, queue_), given(4, flow.send_sequence), given(5, flow.receive_sequence),
                        given(6, kSendWindow), given(7, mss), given(14, flow.options >> 8 & 0xf)}}));
}

void Offload::send(uint32_t tid, std::span<const uint8_t> bytes) {
  constexpr uint32_t kPushesAtOnce = 1 << 29 | 1 << 17;
  struct Request {
    RequestHead head;
    Be32 size, flags;
    std::array<uint8_t, UINT8_MAX> data;
  };
  const size_t size = offsetof(Request, data) + bytes.size();
  Request request{RequestHead::of(RequestHead::data, size, bytes.size(), tid, RequestHead::kWantsReply),
                  static_cast<uint32_t>(bytes.size()), kPushesAtOnce};
  std::ranges::copy(bytes, request.data.begin());
  control_.post_in_stream(bytes_of(request).first(size));
}

void Offload::give_credits(uint32_t tid, uint32_t bytes) {
  constexpr uint32_t kAcknowledgesAtOnce = 1U << 31 | 1 << 28;
  control_.post(bytes_of(cpl<Be32>(0x0d, tid, tid, kAcknowledgesAtOnce | bytes)));
}

void Offload::change_mode(uint32_t tid, const RdmaMode& mode, uint8_t flags) {
  struct Request {
    RequestHead head;
    Be64 cookie;
    RdmaMode mode;
  };
  control_.post_in_stream(
      bytes_of(Request{RequestHead::of(RequestHead::mode, sizeof(Request), 0, tid, flags), tid, mode}));
}

void Offload::start_rdma(uint32_t tid, const RdmaMode& mode) {
  change_mode(tid, mode, RequestHead::kWantsReply);
}

void Offload::stop_rdma(uint32_t tid) { change_mode(tid, {.type = 1}, RequestHead::kWantsReply); }

void Offload::terminate(uint32_t tid, std::array<uint8_t, 2> reason) {
  constexpr uint8_t kSize = 32;
  const std::array<uint8_t, sizeof(RdmaMode)> bytes{2, 0, 0, 0, 0, 0, 0, kSize, reason[0], reason[1]};
  change_mode(tid, view<RdmaMode>(bytes.data()), 0);
}

void Offload::read_state(uint32_t tid) { control_.post(bytes_of(cpl<Be32>(0x06, tid, tid, queue_ << 16))); }

void Offload::move(uint32_t tid, uint16_t queue) {
  constexpr uint16_t kQueueWord = 3;
  constexpr uint64_t kQueueBits = 0x3ff;
  struct Body {
    Be16 reply_queue, word;
    Be64 mask, value;
  };
  control_.post(
      bytes_of(cpl(0x05, tid, tid, Body{static_cast<uint16_t>(queue_), kQueueWord, kQueueBits, queue})));
}

void Offload::close(uint32_t tid) { control_.post_in_stream(bytes_of(cpl(0x08, tid, tid))); }

void Offload::abort(uint32_t tid) {
  control_.post_in_stream(bytes_of(cpl(0x0a, tid, tid, std::array<uint8_t, 12>{})));
}

void Offload::answer_abort(uint32_t tid) {
  constexpr uint8_t kSendsNoReset = 1;
  control_.post_in_stream(
      bytes_of(cpl(0x0b, tid, tid, std::array<uint8_t, 12>{0, 0, 0, 0, 0, kSendsNoReset})));
}

void Offload::release(uint32_t tid) { control_.post(bytes_of(cpl(0x1a, tid, tid))); }

}  // namespace rdmapmd::cxgb4
