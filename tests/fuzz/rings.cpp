// Fuzzes shared memory as a faulty process would corrupt it: inboxes, the tables of groups, bindings and XRC
// targets, and the frame rings and configuration of a shared port.
#include <sys/mman.h>
#include <sys/shm.h>

#include "fuzz/scenario.h"
#include "fuzz/targets.h"
#include "rdmapmd_config.h"
#include "roce/share/frame_ring.h"
#include "roce/shm/device_area.h"
#include "roce/shm/inbox.h"

namespace {

struct Mapping {
  std::span<uint8_t> bytes;
  bool is_ring;
};
std::vector<Mapping> mapped;

void forget_mapping(const void* address) {
  std::erase_if(mapped, [address](const Mapping& each) { return each.bytes.data() == address; });
}

}  // namespace

extern "C" {

decltype(mmap) __real_mmap64;
decltype(munmap) __real_munmap;
decltype(shmat) __real_shmat;
decltype(shmdt) __real_shmdt;

void* __wrap_mmap64(void* address, size_t size, int rights, int flags, int fd, off_t offset) {
  void* made = __real_mmap64(address, size, rights, flags, fd, offset);
  if (made != MAP_FAILED && (flags & MAP_SHARED) != 0)
    mapped.push_back({{static_cast<uint8_t*>(made), size}, true});
  return made;
}
int __wrap_munmap(void* address, size_t size) {
  return forget_mapping(address), __real_munmap(address, size);
}

void* __wrap_shmat(int id, const void* address, int flags) {
  shmid_ds status{};
  void* made = __real_shmat(id, address, flags);
  if (shmctl(id, IPC_STAT, &status) == 0)
    mapped.push_back({{static_cast<uint8_t*>(made), status.shm_segsz}, false});
  return made;
}
int __wrap_shmdt(const void* address) { return forget_mapping(address), __real_shmdt(address); }
}

namespace rdmapmd::test::fuzz {
namespace {

template <class T>
std::span<uint8_t> bytes_of(T& object, size_t size = sizeof(T)) {
  return {reinterpret_cast<uint8_t*>(&object), size};
}

// Picks one of the ring's control words, or the start of an unread record.
std::span<uint8_t> pick_in_frame_ring(std::span<uint8_t> bytes, Input& input) {
  if (input.one_in(6)) return bytes.subspan(input.below(3) * 2 * kCacheLine, sizeof(uint64_t));
  auto& ring = *reinterpret_cast<roce::FrameRing*>(bytes.data());
  return {ring.at(ring.consumer + kCacheLine * (input.one_in(2) ? input.below(32) : 0)), 2 * kCacheLine};
}

// Picks a ring's indexes, the start of an unread record, the words that writers read, or a connected QP.
std::span<uint8_t> pick_in_inbox(roce::Inbox& inbox, Input& input) {
  const uint32_t ring =
      input.one_in(4) ? roce::Inbox::kExclusiveRings : static_cast<uint32_t>(input.below(2));
  roce::Ring::Indexes& indexes = inbox.indexes[ring];
  if (input.one_in(6))
    return input.one_in(2) ? bytes_of(indexes.writer, 2 * sizeof(uint64_t)) : bytes_of(indexes.consumer);
  if (input.one_in(8)) return bytes_of(inbox.rings_used, 12);
  if (input.one_in(4)) {
    size_t skipped = input.below(4);
    for (roce::SharedQp& qp : std::span(inbox.qps).first(roce::NumberSpace::kBlockSize))
      if (qp.position.load().connection != 0 && skipped-- == 0)
        return bytes_of(qp, offsetof(roce::SharedQp, pd) + 8);
  }
  return bytes_of(
      inbox.ring(ring).at(indexes.consumer + kCacheLine * (input.one_in(2) ? input.below(32) : 0)),
      2 * kCacheLine);
}

// In a table it picks the start, or where the first entries lie in the XRC table or the table of bindings. A
// table's name is spared, since it is no part of the table.
std::span<uint8_t> pick_in_segment(std::span<uint8_t> bytes, Input& input) {
  constexpr size_t kWindow = 1024, kName = 256, kXrcDomains = 280 * config::kMaxXrcDomains, kChains = 4 << 16;
  if (bytes.size() == sizeof(roce::Inbox))
    return pick_in_inbox(*reinterpret_cast<roce::Inbox*>(bytes.data()), input);
  if (bytes.size() == roce::DeviceArea::segment_size() || bytes.size() < kName + kWindow)
    return bytes.first(std::min(bytes.size(), kWindow));
  const size_t offset = std::array{size_t{0}, kXrcDomains, kXrcDomains, kChains}.at(input.below(4));
  return bytes.subspan(kName + offset % (bytes.size() - kName - kWindow), kWindow);
}

}  // namespace

void rings(Input& input) {
  static const Pool& pool = *new Pool(63, 1100);
  Testbed testbed(input.one_in(8)   ? make_joined_fabric()
                  : input.one_in(2) ? make_shm_rings_fabric()
                                    : make_shm_fabric(),
                  pool);
  Scenario scenario(testbed, input);
  scenario.run([&] {
    if (!mapped.empty()) {
      const auto [bytes, is_ring] = mapped[input.below(mapped.size())];
      input.mutate(is_ring ? pick_in_frame_ring(bytes, input) : pick_in_segment(bytes, input));
    }
    testbed.a.wake();
    testbed.b.wake();
  });
  scenario.finish(true);
}

}  // namespace rdmapmd::test::fuzz
