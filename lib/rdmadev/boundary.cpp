#include "rdmadev/boundary.h"

#include "rdmadev/log.h"

namespace rdmapmd {
namespace {

const Log kLog("rdmapmd.rdmadev");
thread_local std::array<char, 512> last_error{};

// This has a rate limit of its own, so that refused posts cannot crowd out the failure of a QP.
const Log kPostLog("rdmapmd.qp");

void set_last_error(int code, std::string_view cause) {
  last_error[cause.copy(last_error.data(), last_error.size() - 1)] = '\0';
  rdmadev_trace_error(code, last_error.data());
}

}  // namespace

void report_refused_wr(int code, const std::function<std::string()>& describe) noexcept {
  const NoCancellation uncancellable;
  if (try_quietly([&] { set_last_error(code, describe()); }) != 0) set_last_error(code, "a WR is not valid");
  kPostLog(RTE_LOG_WARNING, "{}", last_error.data());
  rte_errno = code;
}

int report(int code, std::string_view cause) noexcept {
  set_last_error(code, cause);
  kLog(RTE_LOG_ERR, "{}", cause);
  rte_errno = code;
  return -code;
}

int report_current_exception() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return report(ENOMEM, "out of memory: give EAL more, with -m or hugepages, or ask for smaller queues");
  } catch (const Failure& failure) {
    return report(failure.code, failure.what());
  } catch (const std::exception& error) {
    return report(EIO, error.what());
  }
}

}  // namespace rdmapmd

const char* rdmapmd_error() { return rdmapmd::last_error.data(); }
