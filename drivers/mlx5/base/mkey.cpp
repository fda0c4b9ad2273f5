#include "mlx5/base/mkey.h"

namespace rdmapmd::mlx5 {
namespace {

constexpr uint32_t kMkc = 0x80;
namespace mkc {
constexpr Field free{0x01, 1}, umr_en{0x10, 1}, a{0x11, 1}, rw{0x12, 1}, rr{0x13, 1}, lw{0x14, 1},
    lr{0x15, 1}, access_mode{0x16, 2}, qpn{0x20, 24}, mkey_7_0{0x38, 8}, length64{0x60, 1},
    en_rinval{0x67, 1}, pd{0x68, 24}, start_addr{0x80, 64}, len{0xc0, 64},
    translations_octword_size{0x1a0, 32}, log_page_size{0x1da, 6};
}
constexpr uint32_t kPhysicalMode = 0, kMttMode = 1, kKlmMode = 2;

// Pads a page list to an even length, because the HCA counts it in octwords of two addresses each.
std::vector<Be64> pad_to_octwords(std::vector<Be64> pages) {
  if (pages.size() % 2 != 0) pages.emplace_back(0);
  return pages;
}

}  // namespace

Mkey::Mkey(Hca& hca, const Region& region)
    : Mkey(hca, region, pad_to_octwords(page_list(region.dma_address, region.length, region.page_shift))) {}

Mkey::Mkey(Hca& hca, const Region& region, const std::vector<Be64>& pages)
    : Mkey(hca, input_for(region, pages.size()), pages) {}

Mkey::Mkey(Hca& hca, const Input& input, AddressList pages)
    : hca_(hca), object_(hca.commands, input, Op::DESTROY_MKEY, pages) {
  number = object_.number << 8 | input.get(kMkc + mkc::mkey_7_0);
}

Mkey::Input Mkey::input_for(uint32_t pd, uint32_t mode) {
  constexpr uint32_t kAnyQp = 0xffffff;
  return Input(Op::CREATE_MKEY)
      .set_in(kMkc, {{mkc::access_mode, mode},
                     {mkc::lr, 1},
                     {mkc::qpn, kAnyQp},
                     {mkc::mkey_7_0, arc4random()},
                     {mkc::pd, pd}});
}

// Without `umr_en`, no WQE can change or invalidate the region.
Mkey::Input Mkey::input_for(const Region& region, size_t pages) {
  constexpr Field translations_octword_actual_size{0x300, 32};
  const auto has = [&region](unsigned flag) { return (region.access & flag) != 0; };
  return input_for(region.pd, kMttMode)
      .set(translations_octword_actual_size, pages / 2)
      .set_in(kMkc, {{mkc::a, has(IBV_ACCESS_REMOTE_ATOMIC)},
                     {mkc::rw, has(IBV_ACCESS_REMOTE_WRITE)},
                     {mkc::rr, has(IBV_ACCESS_REMOTE_READ)},
                     {mkc::lw, has(IBV_ACCESS_LOCAL_WRITE)},
                     {mkc::start_addr, region.iova},
                     {mkc::len, region.length},
                     {mkc::translations_octword_size, pages / 2},
                     {mkc::log_page_size, region.page_shift}});
}

Mkey::Input Mkey::input_for(const Physical& physical) {
  return input_for(physical.pd, kPhysicalMode).set_in(kMkc, {{mkc::lw, 1}, {mkc::length64, 1}});
}

// An MW needs one KLM entry but gets room for four, because a UMR WQE writes a whole 64-byte block of them.
Mkey::Input Mkey::input_for(const Window& window) {
  return input_for(window.pd, kKlmMode)
      .set_in(kMkc, {{mkc::free, 1},
                     {mkc::umr_en, 1},
                     {mkc::en_rinval, window.type == IBV_MW_TYPE_2},
                     {mkc::translations_octword_size, 4}});
}

// The output ends with the KLM entries, which Linux reads in pagefault_single_data_segment.
std::optional<uint32_t> Mkey::query_bound_lkey() const {
  constexpr Field klm0_mkey{0x8a0, 32};
  const auto output = hca_.commands.run<0x130>(command_on(Op::QUERY_MKEY, object_.number));
  if (output.get(kMkc + mkc::free) != 0) return std::nullopt;
  return static_cast<uint32_t>(output.get(klm0_mkey));
}

}  // namespace rdmapmd::mlx5
