// A QP's send queue, and the sends that need no connection.
#include "models/connectx3/hca.h"

namespace rdmapmd::model::connectx3 {
namespace {

constexpr size_t kChunk = 64, kControlSize = 16, kDatagramSize = 48;
constexpr uint8_t kSend = 0x0a, kSendImmediate = 0x0b;
constexpr Field kOwner{0, 1, 7}, kSixteens{7, 1, 0, 6};

}  // namespace

std::vector<ibv_sge> Request::segments(size_t offset) const {
  std::vector<ibv_sge> list;
  while (offset < entry.bytes.size()) {
    const uint32_t length = entry[{offset, 4, 0, 31}];
    if (!entry.has({offset, 1, 7})) {
      list.push_back({entry.wide({offset + 8, 8}), length == 0 ? 1U << 31 : length, entry[{offset + 4, 4}]});
      if (list.back().lkey == 0) throw Violation("a segment has no key");
      offset += 16;
      continue;
    }
    if (offset % kChunk + 4 + length > kChunk || offset + 4 + length > entry.bytes.size())
      throw Violation("an inline segment of {} bytes at {} is too long", length, offset);
    if (length != 0) list.push_back({reinterpret_cast<uintptr_t>(&entry.bytes[offset + 4]), length, 0});
    offset += (4 + length + 15) / 16 * 16;
  }
  return list;
}

// A size of 0 is how a ring that Linux's Ethernet driver has not yet been round ends.
bool Qp::is_posted(uint32_t index) const {
  if (kind == Kind::xrc_target) return false;  // Linux leaves its send queue as it was allocated
  const Block control = pages_.read(sends_.offset + index % sends_.entries * sends_.stride, 8);
  return control[kOwner] == index / sends_.entries % 2 && (kind != Kind::ethernet || control.has(kSixteens));
}

std::optional<Request> Qp::peek_send() const {
  if (!is_posted(sends_.consumed)) return std::nullopt;
  const auto chunk = [this](size_t offset) {
    return pages_.read(
        sends_.offset + (sends_.consumed * sends_.stride + offset) % (sends_.entries * sends_.stride),
        kChunk);
  };
  Request request{static_cast<uint16_t>(sends_.consumed), chunk(0)};
  const size_t size = 16 * size_t{request.entry[kSixteens]};
  if (size == 0 || (size > sends_.stride && kind != Kind::ethernet))
    throw Violation("QP {:#x} has a request of {} bytes", number, size);
  for (Bytes& bytes = request.entry.bytes; bytes.size() < size;)
    std::ranges::copy(chunk(bytes.size()).bytes, std::back_inserter(bytes));
  request.entry.bytes.resize(size);
  return request;
}

// The card reads ahead, and trusts each chunk that does not start with ones.
void Qp::check_headroom() const {
  const uint64_t start = sends_.offset + (sends_.consumed + 1) % sends_.entries * sends_.stride;
  for (size_t offset = kChunk; offset < sends_.stride && !context.has(qpc::kNoPrefetch); offset += kChunk)
    if (pages_.read(start + offset, 4)[{0, 4}] != UINT32_MAX && !is_posted(sends_.consumed))
      throw Violation("QP {:#x}: entry {} is not stamped", number, sends_.consumed + 1);
}

void Qp::ring(uint32_t uar, const Block* copy) {
  if (uar != context[qpc::kUar]) throw Violation("QP {:#x} is rung through UAR {}", number, uar);
  if (state < State::rts) throw Violation("QP {:#x} is rung before RTS", number);
  if (copy != nullptr) {
    const uint64_t start = sends_.offset + (*copy)[{1, 2}] % sends_.entries * sends_.stride;
    const size_t size = std::min(16 * size_t{(*copy)[kSixteens]}, kChunk);
    if (!std::ranges::equal(pages_.read(start, size).bytes, copy->part(0, size)))
      throw Violation("QP {:#x}: BlueFlame's request is not the ring's", number);
  }
  rung_ = true;
  hca.due.insert(number);
}

void Qp::work() {
  if (state >= State::rts && (rung_ || state == State::error) && (connection_ || state != State::drained)) {
    while (const auto request = peek_send()) {
      sends_.consumed += static_cast<uint32_t>((request->entry.bytes.size() - 1) / sends_.stride + 1);
      execute(*request);
    }
    if (std::exchange(rung_, false) && connection_) check_headroom();
  }
  if (state != State::error || srq != nullptr || is_xrc()) return;
  while (const auto receive = peek_receive()) {
    take_receive();
    complete_receive({.wr_id = receive->index, .status = IBV_WC_WR_FLUSH_ERR}, true);
  }
  // Receives are posted without a doorbell.
  hca.due.insert(number);
}

void Qp::execute(const Request& request) {
  const std::string size = kind <= Kind::ud ? fmt::format(" {}B", request.entry.bytes.size()) : "";
  hca.card.host.record(fmt::format("WQE {} {:#04x}{}", subject(), request.opcode(), size),
                       request.entry.bytes);
  if (state == State::error || state == State::send_error)
    return complete_send(request.index, request.opcode(), IBV_WC_WR_FLUSH_ERR, 0);
  if (connection_) return connection_->post(request);
  if (request.opcode() != kSend && (request.opcode() != kSendImmediate || kind != Kind::ud))
    throw Violation("QP {:#x} has no opcode {:#x}", number, request.opcode());
  auto bytes = gather(request, kControlSize + (kind == Kind::ud ? kDatagramSize : 0));
  if (!bytes) {
    state = State::send_error;
    return complete_send(request.index, request.opcode(), IBV_WC_LOC_PROT_ERR, 0);
  }
  if (kind == Kind::ud)
    send_datagram(request, *bytes);
  else
    send_frame(request, std::move(*bytes));
  if (request.signaled()) complete_send(request.index, request.opcode(), IBV_WC_SUCCESS, 0);
}

std::optional<Bytes> Qp::gather(const Request& request, size_t offset) {
  Bytes bytes;
  for (const ibv_sge& part : request.segments(offset))
    for (size_t done = 0; done < part.length; done += kPage) {
      const uint8_t* from = part.lkey == 0 ? reinterpret_cast<const uint8_t*>(part.addr)
                                           : hca.keys.translate(context[qpc::kPd], std::nullopt, part.lkey,
                                                                part.addr + done, part.length - done, 0);
      if (from == nullptr) return std::nullopt;
      bytes.insert(bytes.end(), from, from + std::min(kPage, part.length - done));
    }
  return bytes;
}

void Qp::send_datagram(const Request& request, const Bytes& payload) {
  const Block& entry = request.entry;
  if (entry[{0x11, 3}] != context[qpc::kPd] || entry[{0x10, 1, 0, 2}] != port())
    throw Violation("QP {:#x} sends to an address of another PD or port", number);
  if (payload.size() > kPage) throw Violation("a datagram has {} bytes", payload.size());
  const uint32_t peer = entry[{0x31, 3}];
  Path path{{},
            port(),
            entry.raw<wire::Mac>(0x3a),
            entry.raw<wire::Address>(0x20),
            context[qpc::kMacIndex],
            entry[{0x19, 1}]};
  path.options = {static_cast<uint16_t>(0xc000 | (number ^ peer)),
                  static_cast<uint8_t>(entry[{0x1c, 4, 20, 8}]), entry.bytes[0x1b], entry[{0x1c, 4, 0, 20}]};
  if (entry.has({0x10, 1, 5, 1})) path.tag = entry[{0x38, 2}];

  const bool immediate = request.opcode() == kSendImmediate;
  const transport::Connection envelope{.regions = hca.regions, .stats = hca.stats, .peer_number = peer};
  wire::Outgoing& packet =
      hca.batch.add(envelope, {.opcode = wire::Opcode{static_cast<uint8_t>(immediate ? 0x65 : 0x64)},
                               .psn = wire::Psn(context[qpc::kSendPsn]),
                               .payload = payload.data(),
                               .payload_size = static_cast<uint32_t>(payload.size()),
                               .solicited = request.solicited()});
  context.set(qpc::kSendPsn, context[qpc::kSendPsn] + 1);
  packet.append(wire::Deth{entry.has({0x34, 1, 7}) ? context[qpc::kQkey] : entry[{0x34, 4}], number});
  if (immediate) packet.append(entry.raw<uint32_t>(12));
  packet.route = &path;
  hca.send_batch();
}

void Qp::send_frame(const Request& request, Bytes frame) {
  if (frame.size() < sizeof(wire::Ethernet)) throw Violation("a frame has {} bytes", frame.size());
  if (kind == Kind::ethernet) {
    if (!request.solicited()) throw Violation("an Ethernet frame asks for an ICRC");
    if (request.entry.has({8, 4, 4, 2})) throw Violation("checksum offload is not modelled");
    if (request.entry.has({6, 1, 6, 1}))
      frame.insert(frame.begin() + 12, {0x81, 0, request.entry.bytes[4], request.entry.bytes[5]});
  } else {
    if (Arrival(frame).version != (kind == Kind::qp1 ? 1U : 2U))
      throw Violation("QP {:#x} does not send that version of RoCE", number);
    const Bytes& entry = request.entry.bytes;
    const wire::Mac destination{entry[8], entry[9], entry[12], entry[13], entry[14], entry[15]};
    if (destination != view<wire::Ethernet>(frame.data()).destination)
      throw Violation("the control segment lacks the frame's destination");
    if (request.entry.has({11, 1, 0, 1}) != hca.port(port()).owns(destination))
      throw Violation("just a frame to the port itself forces a loopback");
    seal(frame);
  }
  hca.send(port(), std::move(frame));
}

}  // namespace rdmapmd::model::connectx3
