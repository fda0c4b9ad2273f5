#include "cxgb4/mpa.h"

#include <algorithm>

#include "support/big_endian.h"

namespace rdmapmd::cxgb4 {

namespace {

struct MpaHeader {
  static constexpr uint8_t kMarkers = 0x80, kCrc = 0x40, kReject = 0x20, kEnhanced = 0x10;

  std::array<char, 16> key;
  uint8_t flags, revision;
  Be16 length;
};

// The start of an enhanced frame's private data. kPeerToPeer is a flag in `ird`, and the RTR flags are in
// `ord` (Linux: struct mpa_v2_conn_params).
struct MpaV2Params {
  static constexpr uint16_t kIrdOrdMask = 0x3fff, kPeerToPeer = 0x8000, kRtrWrite = 0x8000, kRtrRead = 0x4000;

  Be16 ird, ord;
};

std::string_view key_of(bool is_reply) { return is_reply ? "MPA ID Rep Frame" : "MPA ID Req Frame"; }

}  // namespace

Result<std::optional<MpaFrame>> MpaFrame::parse(std::span<const uint8_t> bytes, bool is_reply) {
  if (bytes.size() < sizeof(MpaHeader)) return std::nullopt;
  const auto& header = view<MpaHeader>(bytes.data());
  if (!std::ranges::equal(header.key, key_of(is_reply)) || header.revision < 1 || header.revision > 2)
    return fail(EPROTO, "it does not speak MPA of revision 1 or 2");
  MpaFrame frame{.revision = header.revision,
                 .is_enhanced = header.revision == 2 && (header.flags & MpaHeader::kEnhanced) != 0,
                 .wants_markers = (header.flags & MpaHeader::kMarkers) != 0,
                 .rejects = is_reply && (header.flags & MpaHeader::kReject) != 0};
  const size_t params_size = frame.is_enhanced ? sizeof(MpaV2Params) : 0;
  bytes = bytes.subspan(sizeof header);
  if (header.length < params_size || header.length > params_size + kMaxPrivateData ||
      bytes.size() > header.length)
    return fail(EPROTO, "its MPA frame has a wrong length, or more than {} bytes of private data",
                kMaxPrivateData);
  if (bytes.size() < header.length) return std::nullopt;
  frame.private_data.assign(bytes.begin() + static_cast<ptrdiff_t>(params_size), bytes.end());
  if (!frame.is_enhanced) return frame;
  const auto& params = view<MpaV2Params>(bytes.data());
  frame.ird = params.ird & MpaV2Params::kIrdOrdMask;
  frame.ord = params.ord & MpaV2Params::kIrdOrdMask;
  if ((params.ird & MpaV2Params::kPeerToPeer) != 0)
    frame.rtr = (params.ord & MpaV2Params::kRtrWrite) != 0  ? Rtr::write
                : (params.ord & MpaV2Params::kRtrRead) != 0 ? Rtr::read
                                                            : Rtr::none;
  return frame;
}

std::span<const uint8_t> MpaFrame::encode(bool is_reply, Buffer& buffer) const {
  static_assert(sizeof(MpaHeader) + sizeof(MpaV2Params) + kMaxPrivateData <= sizeof buffer);
  const size_t headers = sizeof(MpaHeader) + (is_enhanced ? sizeof(MpaV2Params) : 0);
  const std::span bytes(buffer.data(), headers + private_data.size());
  std::ranges::copy(private_data, &buffer[headers]);
  auto& header = view<MpaHeader>(bytes.data());
  header = {{},
            static_cast<uint8_t>((rejects ? MpaHeader::kReject : MpaHeader::kCrc) |
                                 (is_enhanced ? MpaHeader::kEnhanced : 0)),
            revision,
            static_cast<uint16_t>(bytes.size() - sizeof header)};
  std::ranges::copy(key_of(is_reply), header.key.begin());
  const int rtr_flag = rtr == Rtr::write  ? MpaV2Params::kRtrWrite
                       : rtr == Rtr::read ? MpaV2Params::kRtrRead
                                          : 0;
  if (is_enhanced)
    view<MpaV2Params>(&bytes[sizeof header]) = {
        static_cast<uint16_t>(ird | (rtr_flag != 0 ? MpaV2Params::kPeerToPeer : 0)),
        static_cast<uint16_t>(ord | rtr_flag)};
  return bytes;
}

}  // namespace rdmapmd::cxgb4
