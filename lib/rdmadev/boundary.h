// Where C++ meets the C API: errors become errno values, and no exception gets out.
#pragma once

#include <rte_errno.h>

#include <algorithm>
#include <cstring>

#include "rdmadev/driver.h"

namespace rdmapmd {

// Logs the cause and sets rte_errno and rdmapmd_error(). Returns the negative errno.
int report(int code, std::string_view cause) noexcept;
int report_current_exception() noexcept;

template <class Call>
int status_of(Call call) noexcept {
  try {
    const Result<> result = call();
    return result ? 0 : report(result.error().code, result.error().message);
  } catch (...) {
    return report_current_exception();
  }
}

template <class T, class Call>
T* handle_of(Call call) noexcept {
  T* handle = nullptr;
  status_of([&] { return call().map([&](std::unique_ptr<T> made) { handle = made.release(); }); });
  return handle;
}

inline uint16_t count_of(Posted posted) {
  if (posted.error != 0) rte_errno = posted.error;
  return static_cast<uint16_t>(posted.count);
}

// Inlined, so that the compiler knows what follows to have no null pointer.
template <class... Pointers>
[[gnu::always_inline]] inline Result<> require(std::string_view what, const Pointers*... pointers) {
  if ((!pointers || ...)) return fail(EINVAL, "{} is NULL", what);
  return {};
}

inline Result<> require_unused(const Usage& usage, std::string_view what, std::string_view users) {
  if (usage.count() == 0) return {};
  return fail(EBUSY, "the {} is in use: destroy its {} first", what, users);
}

inline Result<> require_room(const Usage& usage, int limit, std::string_view what) {
  if (usage.count() < static_cast<uint32_t>(limit)) return {};
  if (limit == 0) return lacks(what);
  return fail(ENOMEM, "the device has its limit of {} {}", limit, what);
}

inline Result<> require_range(std::string_view name, uint64_t value, uint64_t least, int64_t most) {
  if (value >= least && value <= static_cast<uint64_t>(most)) return {};
  return fail(EINVAL, "{} is {}: give {} to {}", name, value, least, most);
}

inline Result<> require_xrc(const Device& device) {
  if ((device.info.attr.device_cap_flags & IBV_DEVICE_XRC) != 0) return {};
  return fail(EOPNOTSUPP, "this adapter has no XRC");
}

inline Result<> require_xrcd(const Group& group, const rdmapmd_xrcd* xrcd) {
  if (xrcd != nullptr && &static_cast<const Xrcd*>(xrcd)->device == &group.device) return {};
  return fail(EINVAL, "an XRC SRQ or target QP needs an XRC domain of its group's device");
}

// A caller built against a later header may pass a longer struct, if it uses nothing that is new.
template <class Options>
Result<> require_known_fields(const Options* options) {
  RDMAPMD_TRY(require("the options argument", options));
  if (options->size < sizeof(Options))
    return fail(EINVAL, "size is {}: set it to the struct's sizeof", options->size);
  const auto* bytes = reinterpret_cast<const uint8_t*>(options);
  if (std::any_of(bytes + sizeof(Options), bytes + options->size, [](uint8_t byte) { return byte != 0; }))
    return fail(EOPNOTSUPP, "the options use a field that this version of the library does not have");
  return {};
}

}  // namespace rdmapmd
