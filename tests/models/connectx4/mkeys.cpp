#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {
namespace {

// The mkey context, in CREATE_MKEY and in a UMR WQE.
namespace mkc {
constexpr size_t kInCommand = 0x10, kInWqe = 0x40;
constexpr Field kFree = bits(1, 1), kUmrEnable = bits(0x10, 1), kLocalRead = bits(0x15, 1),
                kMode = bits(0x16, 2), kQp = bits(0x20, 24), kVariant = bits(0x38, 8),
                kLength64 = bits(0x60, 1), kRemoteInvalidate = bits(0x67, 1), kPd = bits(0x68, 24),
                kStart = bits(0x80, 64), kLength = bits(0xc0, 64), kOctwords = bits(0x1a0, 32),
                kLogPageSize = bits(0x1da, 6);

struct Right {
  unsigned flag;
  Field field;
  unsigned mask_bit;  // in a UMR's mask
};
constexpr std::array<Right, 4> kRights{{{IBV_ACCESS_LOCAL_WRITE, bits(0x14, 1), 18},
                                        {IBV_ACCESS_REMOTE_READ, bits(0x13, 1), 19},
                                        {IBV_ACCESS_REMOTE_WRITE, bits(0x12, 1), 20},
                                        {IBV_ACCESS_REMOTE_ATOMIC, bits(0x11, 1), 21}}};
}  // namespace mkc

// A UMR WQE: Linux's struct mlx5_wqe_umr_ctrl_seg after the control segment, the context, and struct
// mlx5_klm.
namespace umr {
constexpr size_t kTranslations = 0x80;
constexpr Field kInline{0x10, 1, 7}, kFailUnlessInUse{0x10, 1, 6, 1}, kFailUnlessFree{0x10, 1, 5, 1},
    kHasOffset{0x10, 1, 4, 1}, kCheckQp{0x10, 1, 3, 1}, kOctwords{0x14, 2}, kMask{0x18, 8};
constexpr Field kKlmLength{0x80, 4}, kKlmKey{0x84, 4}, kKlmAddress{0x88, 8};
enum MaskBit : uint8_t { kLength = 0, kStart = 6, kPd = 7, kVariant = 13, kQp = 14, kFree = 29 };
constexpr uint64_t kKnownMask =
    1 << kLength | 1 << kStart | 1 << kPd | 1 << kVariant | 1 << kQp | 0xf << 18 | 1 << kFree;
}  // namespace umr

constexpr unsigned kRemoteChanges = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

}  // namespace

Mkey::Mkey(uint32_t index, Hca& hca, Command& command) {
  const Input context = command.in.at(mkc::kInCommand);
  command.in.require_size(Hca::kPageList);
  key = index << 8 | context[mkc::kVariant];
  qp = context[mkc::kQp];
  pd = hca.pds[context[mkc::kPd]];
  mode = static_cast<Mode>(context[mkc::kMode]);
  access = 0;
  for (const mkc::Right& right : mkc::kRights) access |= context.has(right.field) ? right.flag : 0;
  start = context.wide(mkc::kStart);
  length = context.wide(mkc::kLength);
  is_free = context.has(mkc::kFree);
  allows_umr = context.has(mkc::kUmrEnable);
  allows_remote_invalidation = context.has(mkc::kRemoteInvalidate);
  translation_octwords = context[mkc::kOctwords];
  require(qp == kAnyQp, "a new key is bound to QP {:#x}", qp);
  require(context.has(mkc::kLocalRead), "the key lacks local read access");
  require((access & kRemoteChanges) == 0 || (access & IBV_ACCESS_LOCAL_WRITE) != 0,
          "a peer may write to a key without local write access");
  require(is_free == (mode == Mode::indirect), "a key must start free if and only if it is a window");
  if (mode == Mode::physical) {
    command.subject = "physical";
    require(context.has(mkc::kLength64) && start == 0 && length == 0,
            "a physical key does not cover all memory");
    require((access & ~unsigned{IBV_ACCESS_LOCAL_WRITE}) == 0, "a physical key opens all memory to peers");
    length = UINT64_MAX;
  } else if (mode == Mode::mtt) {
    command.subject = "region";
    map_pages(hca, command.in);
  } else {
    command.subject = allows_remote_invalidation ? "window2" : "window1";
    require(mode == Mode::indirect && allows_umr,
            "the key is neither an MR nor a window that a UMR can bind");
    require(translation_octwords != 0 && translation_octwords % 4 == 0, "a window has room for {} KLMs",
            translation_octwords);
  }
}

// The KLM entries lie where CREATE_MKEY has its pages (Linux's struct mlx5_ifc_query_mkey_out_bits).
void Mkey::query(Command& command) const {
  command.out.set(mkc::kFree.after(mkc::kInCommand), is_free);
  command.out.set(Field{Hca::kPageList + 4, 4}, klm.lkey);
}

// With pg_access, the low bits of each address allow reading and writing.
void Mkey::map_pages(Hca& hca, const Input& in) {
  constexpr Field kPageAccess = bits(0x60, 1), kActualOctwords = bits(0x300, 32);
  constexpr uint64_t kPresent = 3;
  const unsigned shift = in.at(mkc::kInCommand)[mkc::kLogPageSize];
  const bool has_page_access = hca.caps.pg && in.has(kPageAccess);
  require(shift >= 12, "the key has pages of 2^{} bytes", shift);
  require(in[kActualOctwords] == translation_octwords, "the two counts of translations differ");
  PageList list{{}, shift, start % (uint64_t{1} << shift)};
  for (size_t i = 0; i < size_t{2} * translation_octwords; ++i) {
    const uint64_t entry = in.wide({Hca::kPageList + 8 * i, 8});
    require(!has_page_access || entry == 0 || (entry & kPresent) == kPresent, "page {} is not present", i);
    list.addresses.push_back(hca.caps.pg ? entry & ~kPresent : entry);
  }
  pages.emplace(hca.memory, std::move(list), length, (access & IBV_ACCESS_LOCAL_WRITE) != 0);
}

Mkeys::Mkeys(Hca& hca) : table(hca.random, "mkey", hca.caps.log_max_mkey), hca_(hca) {}

Mkey* Mkeys::find(transport::PdId pd, uint32_t key) const {
  Mkey* mkey = table.find(key >> 8);
  return mkey != nullptr && mkey->key == key && mkey->pd->number == pd && !mkey->is_free ? mkey : nullptr;
}

// A window's MR is looked up at each access, not at the bind. So it may be too short, or be gone.
uint8_t* Mkeys::translate_miss(transport::PdId pd, std::optional<uint32_t> responder_qp, uint32_t key,
                               uint64_t iova, uint64_t length, unsigned access) const {
  const Mkey* mkey = find(pd, key);
  if (mkey == nullptr || (mkey->access & access) != access ||
      (mkey->qp != Mkey::kAnyQp && mkey->qp != responder_qp))
    return nullptr;
  const uint64_t offset = iova - mkey->start;
  if (offset > mkey->length || length > mkey->length - offset || length == 0) return nullptr;
  const bool writes = (access & ~unsigned{IBV_ACCESS_REMOTE_READ}) != 0;
  if (mkey->mode != Mkey::Mode::indirect)
    return bounce_buffers.locate(hca_.card, length, writes, [&](uint64_t at) {
      return mkey->pages ? mkey->pages->address(offset + at) : iova + at;
    });
  const Mkey* region = find(pd, mkey->klm.lkey);
  if (region == nullptr || region->mode == Mkey::Mode::indirect || offset + length > mkey->klm.length)
    return nullptr;
  return translate_miss(pd, std::nullopt, region->key, mkey->klm.addr + offset, length,
                        writes ? IBV_ACCESS_LOCAL_WRITE : 0);
}

void Mkeys::check_umr(const SendWqe& wqe) {
  const Block& entry = wqe.entry;
  require(entry.bytes.size() >= umr::kTranslations, "a UMR WQE has {} bytes", entry.bytes.size());
  Block control = entry;
  control.bytes.resize(mkc::kInWqe);
  std::fill_n(control.bytes.begin(), ctrl_seg::kSize, 0);
  mellanox::require_only(control, "a UMR WQE",
                         {umr::kInline, umr::kFailUnlessInUse, umr::kFailUnlessFree, umr::kHasOffset,
                          umr::kCheckQp, umr::kOctwords, umr::kMask});
  require(entry.has(umr::kInline), "a UMR whose translations are not inline is not modelled");
  require((entry.wide(umr::kMask) & ~umr::kKnownMask) == 0, "a UMR has the mask {:#x}",
          entry.wide(umr::kMask));
  const size_t octwords = entry[umr::kOctwords];
  require((octwords == 0 || octwords == 4) && entry.bytes.size() == umr::kTranslations + 16 * octwords,
          "a UMR WQE of {} bytes has {} octwords of translations", entry.bytes.size(), octwords);
  if (octwords == 0) return;
  require(entry[umr::kKlmLength] <= 1U << 31, "a KLM is longer than 2 GiB");
  require(std::ranges::count(entry.slice(umr::kTranslations + 16, 48), 0) == 48,
          "the KLMs after the first are not zero");
}

// Only an invalidation must name the key's current low byte. rdma-core binds a type 2 window by its first
// key.
bool Mkeys::execute_umr(std::optional<uint32_t> pd, uint32_t qp, const SendWqe& wqe) {
  const Block& entry = wqe.entry;
  const uint32_t key = entry[ctrl_seg::kImmediate];
  Mkey* mkey = table.find(key >> 8);
  if (mkey == nullptr || !mkey->allows_umr || pd.value_or(mkey->pd->number) != mkey->pd->number) return false;
  if (entry.has(mkey->is_free ? umr::kFailUnlessInUse : umr::kFailUnlessFree)) return false;
  if (entry.has(umr::kCheckQp) && (mkey->qp != qp || mkey->key != key)) return false;
  if (entry.has(umr::kOctwords) && mkey->mode != Mkey::Mode::indirect) return false;

  const auto selects = [&](unsigned bit) { return (entry.wide(umr::kMask) >> bit & 1) != 0; };
  const auto given = [&](Field field) { return entry.wide(field.after(mkc::kInWqe)); };
  require(mkey->mode == Mkey::Mode::indirect || (selects(umr::kFree) && given(mkc::kFree) != 0),
          "a UMR that changes an MR, and does not free it, is not modelled");
  require(!pd || !selects(umr::kPd), "only the UMR QP may change a key's PD");
  if (selects(umr::kLength)) mkey->length = given(mkc::kLength);
  if (selects(umr::kStart)) mkey->start = given(mkc::kStart);
  if (selects(umr::kPd)) mkey->pd = hca_.pds[static_cast<uint32_t>(given(mkc::kPd))];
  if (selects(umr::kVariant)) mkey->key = (key & ~0xffU) | static_cast<uint32_t>(given(mkc::kVariant));
  if (selects(umr::kQp)) mkey->qp = static_cast<uint32_t>(given(mkc::kQp));
  if (selects(umr::kFree)) mkey->is_free = given(mkc::kFree) != 0;
  for (const mkc::Right& right : mkc::kRights)
    if (selects(right.mask_bit))
      mkey->access = (mkey->access & ~right.flag) | (given(right.field) != 0 ? right.flag : 0);
  if (entry.has(umr::kOctwords))
    mkey->klm = {entry.wide(umr::kKlmAddress), entry[umr::kKlmLength], entry[umr::kKlmKey]};
  // Linux unmaps an MR's pages once it has freed the key.
  if (mkey->is_free) mkey->pages.reset();
  return true;
}

bool Mkeys::bind(transport::PdId pd, uint32_t qp, const transport::WindowBind& binding) {
  const auto& wqe = *reinterpret_cast<const SendWqe*>(binding.address);
  return wqe.opcode() == WqeOpcode::nop || execute_umr(static_cast<uint32_t>(pd), qp, wqe);
}

bool Mkeys::invalidate(transport::PdId pd, uint32_t qp, uint32_t key) {
  Mkey* mkey = find(pd, key);
  if (mkey == nullptr || !mkey->allows_remote_invalidation || (mkey->qp != Mkey::kAnyQp && mkey->qp != qp))
    return false;
  mkey->is_free = true;
  mkey->qp = Mkey::kAnyQp;
  return true;
}

}  // namespace rdmapmd::model::connectx4
