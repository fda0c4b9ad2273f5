#include "eal.h"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <rte_trace.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <optional>
#include <sstream>
#include <utility>

#include "failure.h"
#include "rdmadev/close_ports.h"

namespace testrdma {
namespace {

constexpr unsigned kRingSize = 256;

// Redirects stdout and stderr to a memory file until end(), which returns what was written.
class Capture {
 public:
  Capture() {
    dup2(file_, STDOUT_FILENO);
    dup2(file_, STDERR_FILENO);
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() { fmt::print(stderr, "{}", end()); }

  std::string end() {
    if (file_ < 0) return {};
    std::fflush(nullptr);
    dup2(stdout_, STDOUT_FILENO);
    dup2(stderr_, STDERR_FILENO);
    std::ostringstream text;
    text << std::ifstream(fmt::format("/proc/self/fd/{}", file_)).rdbuf();
    for (const int fd : {std::exchange(file_, -1), stdout_, stderr_}) close(fd);
    return text.str();
  }

 private:
  int file_ = memfd_create("eal-output", MFD_CLOEXEC);
  int stdout_ = dup(STDOUT_FILENO);
  int stderr_ = dup(STDERR_FILENO);
};

std::string_view remedy_for(int error) {
  switch (error) {
    case EINVAL: return "correct EAL's options, which come before --";
    case EACCES: return "reserve hugepages that you may use, or give EAL --no-huge -m 1024";
    case ENOMEM: return "change EAL's -m, reserve more hugepages, or give it --no-huge -m 1024";
    default: return "add --log-level=debug before -- to see more";
  }
}

}  // namespace

Eal::Eal(std::vector<char*> arguments, Output output) {
  // --log-level overrides these. The library's errors reach the user as testrdma's own.
  rte_log_set_level_pattern("lib.*", RTE_LOG_WARNING);
  for (const char* type : {"rdmapmd.rdmadev", "rdmapmd.qp", "rdmapmd.cm"})
    rte_log_set_level_pattern(type, RTE_LOG_CRIT);
  std::string no_telemetry_warning = "--log-level=lib.telemetry:error";
  arguments.insert(arguments.begin() + 1, no_telemetry_warning.data());

  // The capture is static, so that its output is not lost if EAL calls exit(), as it does for -h.
  static std::optional<Capture> capture;
  if (output == Output::quiet) capture.emplace();
  const int status = rte_eal_init(static_cast<int>(arguments.size()), arguments.data());
  const int error = rte_errno;
  const std::string text = capture ? capture->end() : "";
  const bool verbose = rte_log_can_log(RTE_LOGTYPE_EAL, RTE_LOG_INFO);
  if (status >= 0 || verbose) fmt::print(stderr, "{}", text);
  if (status >= 0) {
    // EAL moves the words that are not its options to the end.
    const auto taken = static_cast<size_t>(status) + 1;
    if (taken >= arguments.size()) return;
    rdmapmd::close_ports();
    throw Failure("{:?} is no option of EAL: testrdma's own come after --",
                  std::string_view(arguments[taken]));
  }
  throw Failure("EAL cannot start ({}): {}", capture ? text.substr(0, text.find('\n')) : rte_strerror(error),
                remedy_for(error));
}

Eal::~Eal() {
  rdmapmd::close_ports();
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // it is experimental
  rte_trace_save();
#pragma GCC diagnostic pop
}

std::array<std::string, 2> make_ring_pair(const std::string& name, unsigned queues) {
  const auto require = [](bool made) {
    if (!made)
      throw Failure("cannot make the ring ports ({}): give EAL more memory with -m", rte_strerror(rte_errno));
  };
  std::array<std::vector<rte_ring*>, 2> rings;
  for (size_t i = 0; i < size_t{2} * queues; ++i) {
    rings[i % 2].push_back(rte_ring_create(fmt::format("{}{}", name, i).c_str(), kRingSize, SOCKET_ID_ANY,
                                           RING_F_SP_ENQ | RING_F_SC_DEQ));
    require(rings[i % 2].back() != nullptr);
  }
  std::array<std::string, 2> devargs;
  for (size_t end = 0; end < 2; ++end) {
    const int port = rte_eth_from_rings(fmt::format("{}{}", name, end).c_str(), rings[end].data(), queues,
                                        rings[1 - end].data(), queues, rte_socket_id());
    require(port >= 0);
    devargs[end] = fmt::format("roce,port={},ip=192.0.2.{}/24,mtu=9000,descriptors={},groups={}", port,
                               end + 1, kRingSize, queues);
  }
  return devargs;
}

}  // namespace testrdma
