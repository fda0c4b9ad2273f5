#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "support/frame.h"
#include "wire/arp.h"
#include "wire/frame.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;
using wire::FrameKind;
using wire::Psn;

constexpr wire::LocalAddresses kFrom{{2, 0, 0, 0, 0, 1}, 0xc0000201};
constexpr wire::LocalAddresses kTo{{2, 0, 0, 0, 0, 2}, 0xc0000202};

Frame send_of(const Bytes& payload, const wire::Route::Options& options = {}) {
  wire::Route route(kFrom, wire::Address::of(kTo.ip), options);
  route.set_next_hop(kTo.mac);

  const auto size = static_cast<uint16_t>(payload.size());
  const wire::TxPacket packet{.route = &route,
                              .bth = {.opcode = wire::Opcode::send_only,
                                      .flags = static_cast<uint8_t>(wire::padding_for(size) << 4),
                                      .pkey = wire::kDefaultPkey},
                              .size = size,
                              .payload = payload.data()};
  Frame frame{Bytes(wire::frame_size(packet))};
  uint8_t* const place = frame.bytes.data();
  wire::write_frames({&packet, 1}, &place, wire::icrc_kernels().front());
  return frame;
}

FrameKind parse(const Bytes& frame, wire::Packet& packet) {
  return wire::parse_frame(frame, kTo, wire::icrc_kernels().front(), packet);
}

RC_GTEST_PROP(Psn, OrderHoldsAcrossTheWrap, (uint32_t start)) {
  const Psn earlier(Psn::kMask - start);
  const auto distance = *rc::gen::inRange(1U, Psn::kHalfRange);
  RC_ASSERT(earlier.precedes(earlier + distance));
  RC_ASSERT(!(earlier + distance).precedes(earlier));
  RC_ASSERT(!earlier.precedes(earlier));
  RC_ASSERT((earlier + distance) - earlier == distance);
}

RC_GTEST_PROP(Frame, ReadsBackAsItWasWritten, (uint16_t port, uint8_t tos, uint8_t ttl)) {
  const auto payload = *rc::gen::container<Bytes>(*rc::gen::inRange(0U, 600U), rc::gen::arbitrary<uint8_t>());
  const Frame frame = send_of(payload, {port, tos, ttl});
  wire::Packet packet{};
  RC_ASSERT(parse(frame.bytes, packet) == FrameKind::roce);
  RC_ASSERT(packet.icrc_ok());
  RC_ASSERT(Bytes(packet.payload, packet.payload + packet.size) == payload);
  RC_ASSERT(Frame(frame).update_checksums().bytes == frame.bytes);
}

TEST(Frame, NoOpcodeOrLengthPutsThePayloadOutsideIt) {
  for (unsigned opcode = 0; opcode < 256; ++opcode) {
    for (size_t size = 0; size < 40; ++size) {
      Frame frame = send_of(Bytes(size));
      frame.bth().opcode = static_cast<wire::Opcode>(opcode);
      wire::Packet packet{};
      if (parse(frame.bytes, packet) != FrameKind::roce) continue;
      ASSERT_LE(packet.payload + packet.size + wire::kIcrcSize, frame.bytes.data() + frame.bytes.size());
    }
  }
}

TEST(Frame, IsMalformedWhenCutShort) {
  wire::Packet packet{};
  for (Bytes frame = send_of(Bytes(64)).bytes; !frame.empty();) {
    frame = Bytes(frame.begin(), frame.end() - 1);
    ASSERT_EQ(parse(frame, packet), FrameKind::malformed) << frame.size();
  }
}

TEST(Frame, MayBePaddedOnTheWire) {
  Bytes frame = send_of({}).bytes;
  frame.resize(wire::kMinFrameSize, 0xaa);
  wire::Packet packet{};
  ASSERT_EQ(parse(frame, packet), FrameKind::roce);
  EXPECT_EQ(packet.size, 0);
  EXPECT_TRUE(packet.icrc_ok());
}

TEST(Frame, ShowsEveryFlippedBitThatMatters) {
  const Bytes good = send_of(Bytes(61, 7)).bytes;
  for (size_t bit = 0; bit < good.size() * 8; ++bit) {
    const size_t at = bit / 8;
    // No check covers the source MAC address, the UDP checksum or the BTH's FECN and BECN byte.
    const bool unchecked = (at >= 6 && at < 12) || at == 40 || at == 41 || at == 46;
    Bytes frame = good;
    frame[at] ^= static_cast<uint8_t>(1U << bit % 8);
    wire::Packet packet{};
    ASSERT_EQ(parse(frame, packet) == FrameKind::roce && packet.icrc_ok(), unchecked) << "byte " << at;
  }
}

TEST(Syndrome, RnrTimerCodesStandForTheDelaysOfVerbs) {
  const std::vector<std::pair<uint8_t, std::chrono::microseconds>> delays{
      {1, 10us}, {2, 20us}, {3, 30us}, {5, 60us}, {12, 640us}, {26, 81920us}, {31, 491520us}, {0, 655360us}};
  for (const auto& [code, delay] : delays) EXPECT_EQ(wire::Syndrome::rnr(code).rnr_delay(), delay) << +code;
}

TEST(Arp, RejectsAShortFrameOrAMulticastSender) {
  const auto bytes_of = [](const wire::ArpFrame& arp) {
    return std::bit_cast<std::array<uint8_t, sizeof arp>>(arp);
  };
  const auto request = bytes_of(wire::ArpFrame::request(kFrom, kTo.ip));
  EXPECT_NE(wire::ArpFrame::parse(request), nullptr);
  EXPECT_EQ(wire::ArpFrame::parse(std::span(request).first(41)), nullptr);
  EXPECT_EQ(wire::ArpFrame::parse(bytes_of(wire::ArpFrame::request({wire::kBroadcastMac, 1}, kTo.ip))),
            nullptr);
}

}  // namespace
}  // namespace rdmapmd::test
