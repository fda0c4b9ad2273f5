// A QP's send queue, and the sends that need no connection.
#include "models/mellanox/hca.h"
#include "models/mellanox/infiniband_port.h"

namespace rdmapmd::model::mellanox {
namespace {

constexpr size_t kControlSize = 16, kDatagramSize = 48;
constexpr uint8_t kSend = 0x0a, kSendImmediate = 0x0b;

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
    if (offset % inline_reach + 4 + length > inline_reach || offset + 4 + length > entry.bytes.size())
      throw Violation("an inline segment of {} bytes at {} is too long", length, offset);
    if (length != 0) list.push_back({reinterpret_cast<uintptr_t>(&entry.bytes[offset + 4]), length, 0});
    offset += (4 + length + 15) / 16 * 16;
  }
  return list;
}

void Qp::note_doorbell(uint32_t uar) {
  if (uar != context[qpc::kUar]) throw Violation("QP {:#x} is rung through UAR {}", number, uar);
  if (state < State::rts) throw Violation("QP {:#x} is rung before RTS", number);
  rung_ = true;
  hca.due.insert(number);
}

void Qp::work() {
  if (state >= State::rts && (rung_ || state == State::error) && (connection_ || state != State::drained)) {
    while (const auto request = take_send()) execute(*request);
    rung_ = false;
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
  hca.card.host.record(fmt::format("WQE {} {:#04x}{}", subject(), request.opcode, size), request.entry.bytes);
  if (state == State::error || state == State::send_error)
    return complete_send(request.index, request.opcode, IBV_WC_WR_FLUSH_ERR, 0);
  if (connection_) return connection_->post(request);
  if (request.opcode != kSend && (request.opcode != kSendImmediate || kind != Kind::ud))
    throw Violation("QP {:#x} has no opcode {:#x}", number, request.opcode);
  auto bytes = gather(request, kControlSize + (kind == Kind::ud ? kDatagramSize : 0));
  if (!bytes) {
    state = State::send_error;
    return complete_send(request.index, request.opcode, IBV_WC_LOC_PROT_ERR, 0);
  }
  if (kind == Kind::ud)
    send_datagram(request, *bytes);
  else
    send_frame(request, std::move(*bytes));
  if (request.signaled) complete_send(request.index, request.opcode, IBV_WC_SUCCESS, 0);
}

std::optional<Bytes> Qp::gather(const Request& request, size_t offset) {
  Bytes bytes;
  for (const ibv_sge& part : request.segments(offset))
    for (size_t done = 0; done < part.length; done += kPage) {
      const uint8_t* from =
          part.lkey == 0 ? reinterpret_cast<const uint8_t*>(part.addr)
                         : hca.keys.translate(pd(), part.lkey, part.addr + done, part.length - done, 0);
      if (from == nullptr) return std::nullopt;
      bytes.insert(bytes.end(), from, from + std::min(kPage, part.length - done));
    }
  return bytes;
}

void Qp::send_datagram(const Request& request, const Bytes& payload) {
  const Block& entry = request.entry;
  if (entry[{0x11, 3}] != pd() || entry[{0x10, 1, 0, 2}] != port())
    throw Violation("QP {:#x} sends to an address of another PD or port", number);
  if (payload.size() > kPage) throw Violation("a datagram has {} bytes", payload.size());
  const uint32_t peer = entry[{0x31, 3}];
  Path path{
      .port = port(),
      .global = entry.has({0x15, 1, 7}),
      .destination = entry.raw<wire::Address>(0x20),
      .gid_index = entry[{0x19, 1}],
      .source = entry[{0x15, 1, 0, 7}],
      .options = {static_cast<uint16_t>(0xc000 | (number ^ peer)),
                  static_cast<uint8_t>(entry[{0x1c, 4, 20, 8}]), entry.bytes[0x1b], entry[{0x1c, 4, 0, 20}]},
      .lid = entry[{0x16, 2}],
      .level = entry[{0x1c, 1, 4}],
      .pkey_index = context[places.pkey_index]};
  finish_path(entry, path);

  const bool immediate = request.opcode == kSendImmediate;
  const transport::Connection envelope{.keys = hca.keys, .stats = hca.stats, .peer_number = peer};
  wire::TxPacket& packet =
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
  hca.send(
      port(),
      static_cast<InfinibandPort&>(hca.port(port())).frame_of_raw(frame, request.entry, kind == Kind::qp0));
}

}  // namespace rdmapmd::model::mellanox
