#include "cxgb4/mpa.h"

#include <algorithm>

#include "support/big_endian.h"

namespace rdmapmd::cxgb4 {

namespace {

struct MpaHeader {
  static constexpr uint8_t kMarkers = 0x80, kCrc = 0x40, kRejects = 0x20, kHasTerms = 0x10;

  std::array<char, 16> key;
  uint8_t flags, revision;
  Be16 length;
};

struct MpaTerms {
  static constexpr uint16_t kCountBits = 0x3fff, kPeerToPeer = 0x8000, kByWrite = 0x8000, kByRead = 0x4000;

  Be16 in, out;
};

std::string_view key_of(bool is_reply) { return is_reply ? "MPA ID Rep Frame" : "MPA ID Req Frame"; }

}  // namespace

Result<std::optional<MpaFrame>> MpaFrame::parse(std::span<const uint8_t> bytes, bool is_reply) {
  if (bytes.size() < sizeof(MpaHeader)) return std::nullopt;
  const auto& header = view<MpaHeader>(bytes.data());
  if (!std::ranges::equal(header.key, key_of(is_reply)) || header.revision < 1 || header.revision > 2)
    return fail(EPROTO, "it does not speak MPA of revision 1 or 2");
  MpaFrame frame{.revision = header.revision,
                 .has_terms = header.revision == 2 && (header.flags & MpaHeader::kHasTerms) != 0,
                 .wants_markers = (header.flags & MpaHeader::kMarkers) != 0,
                 .rejects = is_reply && (header.flags & MpaHeader::kRejects) != 0};
  const size_t terms_size = frame.has_terms ? sizeof(MpaTerms) : 0;
  bytes = bytes.subspan(sizeof header);
  if (header.length < terms_size || header.length > terms_size + kMostPrivateData ||
      bytes.size() > header.length)
    return fail(EPROTO, "its MPA frame has a wrong length, or more than {} bytes of private data",
                kMostPrivateData);
  if (bytes.size() < header.length) return std::nullopt;
  frame.private_data.assign(bytes.begin() + static_cast<ptrdiff_t>(terms_size), bytes.end());
  if (!frame.has_terms) return frame;
  const auto& terms = view<MpaTerms>(bytes.data());
  frame.reads_in = terms.in & MpaTerms::kCountBits;
  frame.reads_out = terms.out & MpaTerms::kCountBits;
  if ((terms.in & MpaTerms::kPeerToPeer) != 0)
    frame.readiness = (terms.out & MpaTerms::kByWrite) != 0  ? Readiness::write
                      : (terms.out & MpaTerms::kByRead) != 0 ? Readiness::read
                                                             : Readiness::none;
  return frame;
}

std::span<const uint8_t> MpaFrame::encode(bool is_reply, Room& room) const {
  static_assert(sizeof(MpaHeader) + sizeof(MpaTerms) + kMostPrivateData <= sizeof room);
  const size_t headers = sizeof(MpaHeader) + (has_terms ? sizeof(MpaTerms) : 0);
  const std::span bytes(room.data(), headers + private_data.size());
  std::ranges::copy(private_data, &room[headers]);
  auto& header = view<MpaHeader>(bytes.data());
  header = {{},
            static_cast<uint8_t>((rejects ? MpaHeader::kRejects : MpaHeader::kCrc) |
                                 (has_terms ? MpaHeader::kHasTerms : 0)),
            revision,
            static_cast<uint16_t>(bytes.size() - sizeof header)};
  std::ranges::copy(key_of(is_reply), header.key.begin());
  const int by = readiness == Readiness::write  ? MpaTerms::kByWrite
                 : readiness == Readiness::read ? MpaTerms::kByRead
                                                : 0;
  if (has_terms)
    view<MpaTerms>(&bytes[sizeof header]) = {
        static_cast<uint16_t>(reads_in | (by != 0 ? MpaTerms::kPeerToPeer : 0)),
        static_cast<uint16_t>(reads_out | by)};
  return bytes;
}

}  // namespace rdmapmd::cxgb4
