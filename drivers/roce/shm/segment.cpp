#include "roce/shm/segment.h"

#include <sys/mman.h>
#include <sys/shm.h>

#include <array>
#include <atomic>
#include <thread>

#include "support/file.h"
#include "support/rollback.h"

namespace rdmapmd::roce {
namespace {

// The start of a named segment.
struct alignas(256) Label {
  enum class State : uint32_t { unnamed, proposed, agreed, withdrawn };

  // Ends a proposal with `outcome`, unless it has ended already. Returns the state that results.
  State decide(State outcome) {
    State seen = State::proposed;
    return state.compare_exchange_strong(seen, outcome) ? outcome : seen;
  }

  std::atomic<State> state;
  std::array<char, 252> name;
};

// Returns null if the segment is gone, or if `address` is taken. The mapping is left out of core dumps,
// because a dump would allocate every untouched page.
std::unique_ptr<Segment> map_segment(int id, size_t size, const void* address = nullptr) {
  void* mapped = shmat(id, address, 0);
  if (reinterpret_cast<intptr_t>(mapped) == -1) {
    if (errno == ENOMEM) throw Failure(ENOMEM, "cannot map {} KiB of shared memory", size >> 10);
    return nullptr;
  }
  Rollback attached([mapped] { shmdt(mapped); });
  madvise(mapped, size, MADV_DONTDUMP);
  auto segment = std::make_unique<Segment>(id, mapped);
  attached.cancel();
  return segment;
}

bool is_ours(const shmid_ds& status, size_t size) {
  return status.shm_perm.cuid == geteuid() && status.shm_segsz == size;
}

// Calls `visit` with the id of each of this user's segments of this size, until it returns true.
void search_segments(size_t size, const std::function<bool(int)>& visit) {
  shm_info all{};
  const int last = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&all));
  for (int index = 0; index <= last; ++index) {
    shmid_ds status{};
    const int id = shmctl(index, SHM_STAT, &status);
    if (id >= 0 && is_ours(status, size) && visit(id)) return;
  }
}

}  // namespace

std::unique_ptr<Segment> Segment::create(size_t size) {
  const int id = shmget(IPC_PRIVATE, size, SHM_NORESERVE | 0600);
  if (id < 0 && errno == ENOSPC)
    throw Failure(ENOMEM, "there is no System V segment left: raise kernel.shmmni or kernel.shmall");
  checked(id, "make a shared memory segment");
  const Rollback remove([id] { shmctl(id, IPC_RMID, nullptr); });  // runs on success too
  std::unique_ptr<Segment> segment = map_segment(id, size);
  if (!segment) checked(-1, "attach a shared memory segment");
  return segment;
}

// The address is below those that the kernel is giving out, so it suits any size of address space.
std::unique_ptr<Segment> Segment::create_at_random_address(size_t size) {
  constexpr uintptr_t kRange = uintptr_t{1} << 37, kAlignment = 64 << 10;
  std::unique_ptr<Segment> first = create(size);
  const auto usual = reinterpret_cast<uintptr_t>(first->address_);
  const auto choices = static_cast<uint32_t>(std::min(kRange, usual / 2) / kAlignment);
  for (int tries = 0; tries < 64; ++tries) {
    const uintptr_t address = (usual / kAlignment - arc4random_uniform(choices)) * kAlignment;
    if (auto moved = map_segment(first->id, size, reinterpret_cast<void*>(address))) return moved;
  }
  return first;
}

std::unique_ptr<Segment> Segment::attach(int id, size_t size) {
  shmid_ds status{};
  return shmctl(id, IPC_STAT, &status) == 0 && is_ours(status, size) ? map_segment(id, size) : nullptr;
}

std::unique_ptr<Segment> Segment::find(size_t size, const std::function<bool(int)>& is_wanted) {
  std::unique_ptr<Segment> found;
  search_segments(size, [&](int id) { return is_wanted(id) && (found = map_segment(id, size)); });
  return found;
}

// There is no lock, because its holder could be stopped. A creator proposes its segment, withdraws every
// other proposal that it sees, and then marks its own as agreed, unless another creator has withdrawn it
// meanwhile. So one at most wins.
std::unique_ptr<Segment> Segment::open(std::string_view name, size_t size) {
  using enum Label::State;
  Label wanted{};
  name.copy(wanted.name.data(), wanted.name.size());
  size += sizeof(Label);
  for (std::unique_ptr<Segment> own;;) {
    std::unique_ptr<Segment> found;
    search_segments(size, [&](int id) {
      auto other = own && id == own->id ? nullptr : map_segment(id, size);
      Label* label = other ? &other->as<Label>() : nullptr;
      if (label != nullptr && label->state != unnamed && label->name == wanted.name &&
          (own ? label->decide(withdrawn) : label->state.load()) == agreed)
        found = std::move(other);
      return found != nullptr;
    });
    if (own && own->as<Label>().decide(found ? withdrawn : agreed) == agreed) found = std::move(own);
    if (found) {
      found->contents_ = &found->as<Label>() + 1;
      return found;
    }
    if (own) std::this_thread::sleep_for(std::chrono::microseconds(arc4random_uniform(1000)));
    own = own ? nullptr : create(size);
    if (!own) continue;
    own->as<Label>().name = wanted.name;
    own->as<Label>().state = proposed;
  }
}

Segment::~Segment() { shmdt(address_); }

}  // namespace rdmapmd::roce
