// Fuzzes shared memory as a faulty process would corrupt it: packet rings, frame rings, the configuration of
// a shared port, and the XRC table.
#include <sys/mman.h>
#include <sys/shm.h>

#include "fuzz/scenario.h"
#include "fuzz/targets.h"
#include "rdmapmd_config.h"
#include "roce/shm/ring.h"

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

// Picks one of the ring's control words, or the start of an unread record.
std::span<uint8_t> pick_in_ring(std::span<uint8_t> bytes, Input& input) {
  using roce::Ring;
  if (input.one_in(6)) return bytes.subspan(input.below(3) * 2 * kCacheLine, sizeof(uint64_t));
  auto& ring = *reinterpret_cast<Ring*>(bytes.data());
  const size_t capacity = bytes.size() == sizeof(Ring) ? Ring::kFrameRingSize : Ring::kPacketRingSize;
  const uint64_t position = ring.consumer + kCacheLine * (input.one_in(2) ? input.below(32) : 0);
  return std::span(ring.bytes).subspan(position % capacity, 2 * kCacheLine);
}

// Picks all of a port's configuration. Of the XRC table it picks the header, or the first targets, which
// follow the domains.
std::span<uint8_t> pick_in_segment(std::span<uint8_t> bytes, Input& input) {
  constexpr size_t kWindow = 1024, kDomains = 40 * config::kMaxXrcDomains;
  return bytes.size() < kDomains ? bytes : bytes.subspan(input.one_in(4) ? 0 : kDomains, kWindow);
}

}  // namespace

void rings(Input& input) {
  static const Pool& pool = *new Pool(63, 1100);
  Testbed testbed(input.one_in(8) ? make_joined_fabric() : make_shm_fabric(), pool);
  Scenario scenario(testbed, input);
  scenario.run([&] {
    if (!mapped.empty()) {
      const auto [bytes, is_ring] = mapped[input.below(mapped.size())];
      input.mutate(is_ring ? pick_in_ring(bytes, input) : pick_in_segment(bytes, input));
    }
    testbed.a.wake();
    testbed.b.wake();
  });
  scenario.finish(true);
}

}  // namespace rdmapmd::test::fuzz
