#include "verbs/environment.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <csignal>
#include <deque>
#include <iomanip>
#include <sstream>
#include <vector>

#include "pci/bifurcated.h"
#include "rdmadev/eal_options.h"
#include "support/file.h"
#include "verbs/capture.h"
#include "verbs/native_api.h"
#include "verbs/socket_files.h"

namespace rdmapmd::verbs {
namespace {

const pci::BifurcatedNic* bifurcated_nic_at(const std::string& address) {
  const auto id = [&address](const char* name) {
    std::array<char, 16> text{};
    const int fd = open((pci::sysfs_directory(address) + name).c_str(), O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0U;
    std::ignore = read(fd, text.data(), text.size() - 1);
    close(fd);
    return static_cast<uint32_t>(std::strtoul(text.data(), nullptr, 16));
  };
  return pci::find_bifurcated(id("/vendor"), id("/device"));
}

// Fails if `text` has the PCI address of a NIC with a bifurcated PMD. That PMD needs the real libibverbs, and
// would get the facade.
Result<> refuse_bifurcated_nics(std::string text) {
  std::ranges::replace_if(
      text, [](char each) { return std::isxdigit(each & 0xff) == 0 && each != ':' && each != '.'; }, ' ');
  std::istringstream words(text);
  for (std::string word; words >> word;)
    if (const pci::BifurcatedNic* nic = word.find(':') != word.npos ? bifurcated_nic_at(word) : nullptr)
      return fail(
          ENOTSUP,
          "the {} PMD of {} needs the real libibverbs, which rdmapmd-run replaces: open the port with "
          "share=NAME in a process outside rdmapmd-run, and give this one the device shm,join=NAME",
          nic->pmd, word);
  return {};
}

// EAL is started on a temporary thread, since rte_eal_init() pins the thread that calls it to an lcore.
Result<> start_eal(const std::string& options) {
  std::istringstream text("rdmapmd " + options);
  std::vector<char*> arguments;
  static auto& words = *new std::deque<std::string>;  // never destroyed, since EAL keeps them
  for (std::string word; text >> std::quoted(word);) arguments.push_back(words.emplace_back(word).data());
  // DPDK 25.11 refuses an option that is repeated or contradicted.
  if (std::ranges::count(words, "--no-telemetry") + std::ranges::count(words, "--telemetry") == 0)
    arguments.insert(arguments.begin() + 1, words.emplace_back("--no-telemetry").data());
  const auto count = static_cast<int>(arguments.size());
  arguments.push_back(nullptr);
  int error = 0;
  std::array<char, 128> cause{};  // a copy, since DPDK keeps the text in the thread's own storage
  start_thread_with_signals_blocked([&] {
    track_socket_files();
    const char* failure = api.start_eal(count, arguments.data());
    if (failure == nullptr) return;
    error = api.error_code();
    std::string_view(failure).copy(cause.data(), cause.size() - 1);
  }).join();
  if (cause[0] == '\0') return {};
  return fail(error, "EAL cannot start with {:?} ({}): change --eal", options, cause.data());
}

// Starts EAL if this is the first call. EAL can start only once in a process, and not again in a forked
// child.
Result<> require_eal(const std::string& devargs) {
  static const pid_t owner = getpid();
  // We cannot tell whether the program has closed EAL's descriptors, which lack the mark of support/own_fd.h.
  // If it has closed this sentinel, we assume that it has closed those too.
  static const int sentinel = mark_own_fd(eventfd(0, EFD_CLOEXEC));
  static const Result<> started = start_eal(getenv_or(kEalVariable, default_eal_options(devargs)));
  if (owner != getpid())
    return fail(EBUSY, "the parent of this process has the device: open it only after fork");
  if (started && checked_own_fd(sentinel) < 0)
    return fail(EBADF, "the program has closed the descriptors of the device: open it only after that");
  return started;
}

}  // namespace

// The dynamic linker made this path absolute when it loaded the library, so a later chdir() does no harm.
const char* library_directory() {
  static const auto directory = [] {
    Dl_info own{};
    void* library = nullptr;
    std::array<char, PATH_MAX> origin{};
    if (dladdr1(reinterpret_cast<void*>(library_directory), &own, &library, RTLD_DL_LINKMAP) != 0)
      dlinfo(library, RTLD_DI_ORIGIN, origin.data());
    return origin;
  }();
  return directory.data();
}

DeviceKind device_kind() {
  const char* text = std::getenv(kDeviceVariable);
  const std::string_view devargs = text != nullptr ? text : "shm";
  const std::string_view driver = devargs.substr(0, devargs.find(','));
  if (driver == "shm") return devargs.find(",join=") == devargs.npos ? DeviceKind::shm : DeviceKind::joined;
  if (driver == "udp") return DeviceKind::udp;
  return driver.find(':') == driver.npos ? DeviceKind::port : DeviceKind::card;
}

uint64_t device_key() {
  const std::string options = device_needs_eal() ? getenv_or(kEalVariable, "") : "";
  return std::hash<std::string>()(getenv_or(kDeviceVariable, "shm") + '\n' + options) | 1;
}

bool eal_is_running() {
  void* eal = dlopen(RDMAPMD_EAL_SONAME, RTLD_LAZY | RTLD_NOLOAD);
  if (eal == nullptr) return false;
  const auto lcore_count = reinterpret_cast<unsigned (*)()>(dlsym(eal, "rte_lcore_count"));
  const bool running = lcore_count != nullptr && lcore_count() != 0;
  dlclose(eal);
  return running;
}

Result<std::pair<rdmapmd_device*, rdmapmd_group*>> open_from_environment() {
  std::string devargs = getenv_or(kDeviceVariable, "shm");
  // Delayed ACKs are safe here, since the progress thread sends them if the program stops polling.
  if (device_kind() == DeviceKind::udp && devargs.find(",delayed_ack=") == std::string::npos)
    devargs += ",delayed_ack=1";
  const bool needs_eal = device_needs_eal();
  RDMAPMD_TRY(refuse_bifurcated_nics(needs_eal ? nic_address(devargs) : ""));
  RDMAPMD_TRY(load_native_api(needs_eal));
  // Programs probe for limits with calls that fail, so failures are not logged by default.
  if (std::getenv(kVerboseVariable) == nullptr) api.quieten_log();
  check_capture_file();
  if (needs_eal) RDMAPMD_TRY(require_eal(devargs));

  rdmapmd_device* device = api.open(devargs.c_str());
  rdmapmd_group* group = device != nullptr ? api.create_group(device) : nullptr;
  const Result<> ready = group != nullptr ? start_capture(group) : fail(api.error_code(), "{}", api.error());
  if (ready) return std::pair(device, group);
  close_native(device, group);
  // A port that is given by its number may be missing because EAL's options name a bifurcated NIC.
  if (ready.error().code == ENODEV && device_kind() == DeviceKind::port)
    RDMAPMD_TRY(refuse_bifurcated_nics(getenv_or(kEalVariable, "")));
  return tl::unexpected(ready.error());
}

void close_native(rdmapmd_device* device, rdmapmd_group* group) {
  if (group != nullptr) api.destroy_group(group);
  if (device != nullptr) api.close(device);
}

std::thread start_thread_with_signals_blocked(std::function<void()> work) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
      &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
  return std::thread(std::move(work));
}

}  // namespace rdmapmd::verbs
