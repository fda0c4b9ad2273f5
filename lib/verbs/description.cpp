#include "verbs/description.h"

#include <net/if.h>
#include <sys/wait.h>

#include "support/file.h"
#include "verbs/adapter.h"
#include "verbs/command_state.h"
#include "verbs/environment.h"
#include "verbs/socket_files.h"

namespace rdmapmd::verbs {
namespace {

std::optional<Description> recorded_description() {
  const LockedRecord record(device_key());
  return record ? record->description : std::nullopt;
}

[[noreturn]] void run_probe(int pipe, bool is_dry_run) noexcept {
  dup2(STDERR_FILENO, STDOUT_FILENO);
  std::optional<Description> description;
  try_quietly([&] {
    if (is_dry_run) setenv(kDeviceVariable, (getenv_or(kDeviceVariable, "") + ",dry_run=1").c_str(), 1);
    const auto opened = open_from_environment();
    if (!opened) return fmt::print(stderr, "rdmapmd: {}\n", opened.error().message);
    description = description_of(opened->first);
    description->lacks_link_state = is_dry_run;
    close_native(opened->first, opened->second);
  });
  // PMDs remove their files when their ports close. If EAL has failed halfway they cannot, so the socket
  // files are removed here too.
  if (api.close_ports != nullptr) api.close_ports();
  remove_socket_files();
  _exit(description && write(pipe, &*description, sizeof *description) > 0 ? 0 : 1);
}

// The result comes through a pipe, since the program may ignore SIGCHLD or reap the child itself.
Result<Description> open_in_child(bool is_dry_run) {
  static_assert(sizeof(Description) <= PIPE_BUF);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return fail(errno, "cannot make a pipe");
  const pid_t child = fork();
  if (child == 0) run_probe(ends[1], is_dry_run);
  if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  Description description{};
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): the pipe does not block, and no lock is held
  const bool opened = read(ends[0], &description, sizeof description) == sizeof description;
  for (const int end : ends) close(end);
  if (child < 0) return fail(EAGAIN, "cannot start a process to try the device");
  if (!opened) return fail(ENODEV, "the device does not open");
  return description;
}

}  // namespace

uint32_t Description::interface() const {
  return device_kind() == DeviceKind::shm ? kLoopbackIndex : gids[0].ndev_ifindex;
}

std::string Description::interface_name() const {
  std::array<char, IF_NAMESIZE> name{};
  if_indextoname(interface(), name.data());
  return name.data();
}

Description description_of(rdmapmd_device* device) {
  rdmapmd_device_info info{.size = sizeof info};
  api.query_device(device, &info);
  Description found{.socket_id = info.socket_id, .transport = info.transport, .attr = info.attr};
  std::string_view(info.driver).copy(found.driver.data(), found.driver.size() - 1);
  api.query_port(device, 1, &found.port);
  for (uint32_t i = 0; i < found.gids.size() && std::cmp_less(i, found.port.gid_tbl_len); ++i)
    if (ibv_gid_entry entry{}; api.query_gid(device, 1, i, &entry) == 0) found.gids[i] = entry;
  for (uint32_t i = 0; i < found.pkeys.size() && i < found.port.pkey_tbl_len; ++i)
    api.query_pkey(device, 1, i, &found.pkeys[i]);
  return found;
}

Result<Description> describe_device(Wanted wanted) {
  const NoCancellation no_cancel;
  Adapter::publish_now(Publisher::Reason::read);
  if (const auto recorded = recorded_description();
      recorded && (wanted != Wanted::link_state || !recorded->lacks_link_state))
    return *recorded;
  if (!device_needs_eal() || eal_is_running())
    return Adapter::acquire().map([](const auto& adapter) { return description_of(adapter->device); });
  RDMAPMD_TRY(probe_device(wanted));
  if (const auto recorded = recorded_description()) return *recorded;
  return fail(EBUSY, "the device's description cannot be read");
}

Result<> probe_device(Wanted wanted) {
  const bool is_dry_run = wanted == Wanted::identity && device_kind() == DeviceKind::port;
  return open_in_child(is_dry_run).map([](const Description& description) {
    if (const LockedRecord record(device_key()); record) record->description = description;
  });
}

}  // namespace rdmapmd::verbs
