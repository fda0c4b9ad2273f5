#include "verbs/command_state.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cinttypes>

#include "support/file.h"
#include "verbs/environment.h"

namespace rdmapmd::verbs {
namespace {

// Returns a path to the command's memfd, or nothing. A process inherits the descriptor, but many programs
// close those before they start a child. It is then found in the command's first process.
std::optional<std::string> find_state() {
  int first = 0, fd = 0;
  uintmax_t inode = 0;
  // NOLINTNEXTLINE(cert-err34-c): the file is checked below
  if (std::sscanf(getenv_or(kStateVariable, "").c_str(), "%d:%d:%" SCNuMAX, &first, &fd, &inode) != 3)
    return {};
  for (const std::string& process : {std::string("self"), std::to_string(first)}) {
    std::string path = fmt::format("/proc/{}/fd/{}", process, fd);
    struct stat status{};
    if (stat(path.c_str(), &status) == 0 && status.st_ino == inode && status.st_nlink == 0 &&
        status.st_size == sizeof(CommandState))
      return path;
  }
  return {};
}

// Maps the state's file, or anonymous memory if `fd` is -1.
CommandState* map_state(int fd) {
  void* memory = mmap(nullptr, sizeof(CommandState), PROT_READ | PROT_WRITE,
                      MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
  if (const int error = errno; memory == MAP_FAILED)
    throw Failure(error, "cannot map the command's counters: {}", std::strerror(error));
  return static_cast<CommandState*>(memory);
}

// The mutex is robust, since any process may be killed.
CommandState* initialised(CommandState* state) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&state->mutex, &attributes);
  return state;
}

CommandState* attach_state() {
  const auto path = find_state();
  const int fd = path ? open(path->c_str(), O_RDWR | O_CLOEXEC) : -1;
  if (fd < 0) return initialised(map_state(-1));
  return map_state(File(fd, "open the command's counters"));
}

bool lock_state(pthread_mutex_t& mutex) {
  timespec limit{};
  clock_gettime(CLOCK_REALTIME, &limit);
  ++limit.tv_sec;
  const int error = pthread_mutex_timedlock(&mutex, &limit);
  return error == 0 || (error == EOWNERDEAD && pthread_mutex_consistent(&mutex) == 0);
}

void add_counters(Totals& totals, const DeviceRecord& record) {
  for (const auto& [name, value] : record.counters) {
    if (value == 0) continue;
    const auto known = std::ranges::find(totals.counters, std::string_view(name.data()),
                                         &decltype(totals.counters)::value_type::first);
    if (known != totals.counters.end())
      known->second += value;
    else
      totals.counters.emplace_back(name.data(), value);
  }
}

}  // namespace

CommandState& command_state() {
  static CommandState* const state = attach_state();
  return *state;
}

LockedRecord::LockedRecord(uint64_t key) : mutex_(command_state().mutex), locked_(lock_state(mutex_)) {
  if (!locked_) return;
  auto& devices = command_state().devices;
  const auto found = std::ranges::find_if(
      devices, [key](const DeviceRecord& each) { return each.key == key || each.key == 0; });
  if (found == devices.end()) return;
  record_ = &*found;
  record_->key = key;
}

LockedRecord::~LockedRecord() {
  if (locked_) pthread_mutex_unlock(&mutex_);
}

Result<> create_command_state(bool fresh) {
  constexpr int kFirstFreeFd = 10;  // shell scripts use the lower ones by number
  if (!fresh && find_state()) return {};
  return attempt([] {
    const File file(memfd_create("rdmapmd-command", MFD_CLOEXEC), "make the command's counters");
    checked(ftruncate(file, sizeof(CommandState)), "size the command's counters");
    munmap(initialised(map_state(file)), sizeof(CommandState));
    const int inherited = checked(fcntl(file, F_DUPFD, kFirstFreeFd), "pass on the command's counters");
    struct stat status{};
    fstat(inherited, &status);
    setenv(kStateVariable, fmt::format("{}:{}:{}", getpid(), inherited, status.st_ino).c_str(), 1);
  });
}

Result<Totals> read_totals(std::optional<uint64_t> key) {
  Totals totals{};
  RDMAPMD_TRY(attempt([&] {
    CommandState& state = command_state();
    if (!lock_state(state.mutex)) throw Failure(EBUSY, "a stopped process holds the counters");
    const std::unique_ptr<pthread_mutex_t, int (*)(pthread_mutex_t*)> unlock(&state.mutex,
                                                                             pthread_mutex_unlock);
    totals.unfinished = state.unfinished;
    for (const DeviceRecord& record : state.devices) {
      if (record.key == 0) break;
      if (record.key == key.value_or(record.key)) add_counters(totals, record);
    }
  }));
  return totals;
}

}  // namespace rdmapmd::verbs
