// Device memory (ibv_alloc_dm). The software adapter is the host, so its device memory is a mapping of host
// memory. The mapping is shared, so that a forked child sees the same bytes, as it would on a card.
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>

#include "support/rollback.h"
#include "verbs/control.h"

using namespace rdmapmd::verbs;

namespace {

// The limit on one process's device memory, which is allocated in whole pages.
constexpr size_t kMaxDmSize = size_t{16} << 20;
std::atomic<size_t> allocated_dm_size = 0;

// Throws std::bad_alloc if the device memory is used up.
class Dm : public ibv_dm, rdmapmd::NonMovable {
 public:
  Dm(const ibv_dm& base, size_t length) : ibv_dm(base), length_(length) {
    rdmapmd::Rollback allocation([this] { allocated_dm_size -= mapped_size(); });
    if ((allocated_dm_size += mapped_size()) > kMaxDmSize) throw std::bad_alloc();
    bytes_ = mmap(nullptr, mapped_size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (bytes_ == MAP_FAILED) throw std::bad_alloc();
    allocation.cancel();
  }
  ~Dm() {
    munmap(bytes_, mapped_size());
    allocated_dm_size -= mapped_size();
  }

  // Returns null unless the whole range is inside this allocation.
  [[nodiscard]] uint8_t* range(uint64_t offset, size_t length) const {
    return offset <= length_ && length <= length_ - offset ? static_cast<uint8_t*>(bytes_) + offset : nullptr;
  }

 private:
  [[nodiscard]] size_t mapped_size() const {
    const auto page = static_cast<size_t>(getpagesize());
    return (length_ + page - 1) & -page;
  }

  size_t length_;
  void* bytes_ = nullptr;
};

// A copy is of whole, aligned 32-bit words, as on cards. rdma-core's tests expect any other copy to fail.
template <class Copy>
int copy_dm(ibv_dm* dm, uint64_t offset, size_t length, Copy copy) {
  uint8_t* bytes = static_cast<Dm*>(dm)->range(offset, length);
  if (bytes == nullptr) return with_errno(EFAULT);
  if ((offset | length) % sizeof(uint32_t) != 0) return with_errno(EINVAL);
  if (length != 0) copy(bytes);
  return 0;
}

int memcpy_to_dm(ibv_dm* dm, uint64_t offset, const void* from, size_t length) {
  return copy_dm(dm, offset, length, [=](uint8_t* to) { std::memcpy(to, from, length); });
}

int memcpy_from_dm(void* to, ibv_dm* dm, uint64_t offset, size_t length) {
  return copy_dm(dm, offset, length, [=](const uint8_t* from) { std::memcpy(to, from, length); });
}

// Every allocation starts on a page, which is therefore the largest alignment.
int check_dm_attr(ibv_context* context, const ibv_alloc_dm_attr& attr) {
  if (owner_of(context) == nullptr) return EINVAL;
  if (max_dm_size(adapter_of(context)) == 0) return EOPNOTSUPP;
  const auto log_page_size = static_cast<uint32_t>(std::countr_zero(static_cast<unsigned>(getpagesize())));
  if (attr.comp_mask != 0 || attr.length == 0 || attr.log_align_req > log_page_size) return EINVAL;
  return attr.length > kMaxDmSize ? ENOMEM : 0;
}

// This does not use the adapter, so it also works on a context that was inherited through fork().
ibv_dm* alloc_dm(ibv_context* context, ibv_alloc_dm_attr* attr) try {
  if (with_errno(check_dm_attr(context, *attr)) != 0) return nullptr;
  auto* dm = new Dm({context, memcpy_to_dm, memcpy_from_dm}, attr->length);
  register_object(dm, {.context = context, .free = [dm](bool) { delete dm; }});
  return dm;
} catch (const std::bad_alloc&) {
  errno = ENOMEM;
  return nullptr;
}

// The program cannot unmap the pages, so the MR needs no entry in the RegionIndex. Its `addr` is null, as in
// libibverbs.
ibv_mr* reg_dm_mr(ibv_pd* pd, ibv_dm* dm, uint64_t offset, size_t length, unsigned access) {
  return create<ibv_mr>(pd, [=](ibv_mr*& mr) {
    if (owner_of(dm) != pd->context || (access & IBV_ACCESS_ZERO_BASED) == 0) return EINVAL;
    uint8_t* bytes = static_cast<Dm*>(dm)->range(offset, length);
    if (bytes == nullptr) return EINVAL;
    mr = api.reg_mr_iova(native_of(pd), bytes, length, 0, access);
    if (mr != nullptr) mr->addr = nullptr;
    return register_native(mr, pd, api.dereg_mr, dm);
  });
}

}  // namespace

// A card reports no device memory, since emulating it in host memory would not be any faster.
uint64_t rdmapmd::verbs::max_dm_size(const Adapter& adapter) { return adapter.unpinned ? kMaxDmSize : 0; }

void rdmapmd::verbs::install_dm_ops(verbs_context& context) {
  context.alloc_dm = alloc_dm;
  context.free_dm = [](ibv_dm* dm) { return destroy_without_adapter(dm); };
  context.reg_dm_mr = reg_dm_mr;
}
