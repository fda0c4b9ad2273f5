#include "rdmadev/boundary.h"

#include "rdmadev/log.h"

namespace rdmapmd {
namespace {

const Log kLog("rdmapmd.rdmadev");
thread_local std::array<char, 512> last_error{};

}  // namespace

int report(int code, std::string_view cause) noexcept {
  last_error[cause.copy(last_error.data(), last_error.size() - 1)] = '\0';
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
