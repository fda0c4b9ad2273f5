// The boundary between C++ and the C API: errors become errno values, and no exception gets out. It also has
// the checks of arguments that all calls share.
#pragma once

#include <rte_common.h>
#include <rte_errno.h>

#include <algorithm>
#include <cstring>

#include "rdmadev/diagnostics.h"
#include "rdmadev/tracepoints/emit.h"
#include "support/cancellation.h"

namespace rdmapmd {

// Logs the cause and sets rte_errno and rdmapmd_error(). Returns the negative errno.
int report(int code, std::string_view cause) noexcept;
int report_current_exception() noexcept;

// Runs a control call that returns Result<>. Returns 0 or a negative errno. `name` is for its tracepoint.
template <class Call>
int status_of(Call call, const char* name = __builtin_FUNCTION()) noexcept {
  const NoCancellation uncancellable;
  int status = 0;
  try {
    if (const Result<> result = call(); !result) status = report(result.error().code, result.error().message);
  } catch (...) {
    status = report_current_exception();
  }
  rdmadev_trace_call(name, status);
  return status;
}

// Runs a control call that creates an object. Returns the object, or null with rte_errno set.
template <class T, class Call>
T* handle_of(Call call, const char* name = __builtin_FUNCTION()) noexcept {
  T* handle = nullptr;
  status_of([&] { return call().map([&](std::unique_ptr<T> made) { handle = made.release(); }); }, name);
  return handle;
}

// Like report(), for a post. It logs at a bounded rate.
void report_refused_wr(int code, const std::function<std::string()>& describe) noexcept;

template <class Queue, class Wr>
[[gnu::cold, gnu::noinline]] void on_refused(Queue& queue, const Wr& wr, int code) {
  const auto describe = [&] { return why_refused(queue, wr, code); };
  report_refused_wr(code, std::ref(describe));  // a std::function would allocate for a copy
}

// The return value of a post.
template <class Queue, class Wr>
uint16_t count_of(Posted posted, Queue& queue, const Wr* wrs, uint16_t count) {
  if (posted.error == ENOMEM || (posted.error != 0 && count == 0)) [[unlikely]]
    rte_errno = posted.error;
  else if (posted.error != 0) [[unlikely]]
    on_refused(queue, wrs[posted.count], posted.error);
  return static_cast<uint16_t>(posted.count);
}

// Refuses null pointers. It is always inlined, so that the compiler knows that they are not null afterwards.
template <class... Pointers>
[[gnu::always_inline]] inline Result<> require(std::string_view what, const Pointers*... pointers) {
  if ((!pointers || ...)) return fail(EINVAL, "{} is NULL", what);
  return {};
}

// If this is inlined, GCC 12 warns of a null object that require() has already refused.
[[gnu::noinline]] inline Result<> require_unused(const UseCount& usage, std::string_view what,
                                                 std::string_view users) {
  if (usage.count() == 0) return {};
  return fail(EBUSY, "the {} is in use: destroy its {} first", what, users);
}

// Refuses a new object if the device has `limit` of its kind. A limit of 0 means that it supports none.
inline Result<> require_room(const UseCount& usage, int limit, std::string_view what) {
  if (usage.count() < static_cast<uint32_t>(limit)) return {};
  if (limit == 0) return unsupported(what);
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

// The size that a growable struct had in its first release. A new field must start at or after that size,
// because older programs leave the padding before it uninitialized. config/abi checks this.
template <class Struct>
inline constexpr size_t kFirstSize = sizeof(Struct);

#define RDMAPMD_FIRST_ENDED_WITH(Struct, field) \
  template <>                                   \
  inline constexpr size_t kFirstSize<Struct> =  \
      RTE_ALIGN_CEIL(offsetof(Struct, field) + sizeof(std::declval<Struct>().field), alignof(size_t))
// NOLINTBEGIN(bugprone-sizeof-expression): the size of the pointer is meant
RDMAPMD_FIRST_ENDED_WITH(rdmapmd_device_info, send_ops);
RDMAPMD_FIRST_ENDED_WITH(rdmapmd_cq_init, entries);
RDMAPMD_FIRST_ENDED_WITH(rdmapmd_srq_init, cq);
RDMAPMD_FIRST_ENDED_WITH(rdmapmd_qp_init, xrcd);
RDMAPMD_FIRST_ENDED_WITH(rdmapmd_cm_init, port_space);
RDMAPMD_FIRST_ENDED_WITH(rdmapmd_cm_param, cm_retries);
// NOLINTEND(bugprone-sizeof-expression)
#undef RDMAPMD_FIRST_ENDED_WITH

template <class Struct>
Result<> require_size(const Struct& given) {
  constexpr size_t kLargest = 4096;  // a larger value means that `size` was not initialized
  if (given.size >= kFirstSize<Struct> && given.size <= kLargest) return {};
  return fail(EINVAL, "size is {}: set it to the struct's sizeof", given.size);
}

// Copies the options of a caller that may be built against another version of the header. Fields that the
// caller lacks become zero, and fields that this library lacks must be zero. Read only the copy.
template <class Options>
Result<Options> copy_in(const Options* given) {
  RDMAPMD_TRY(require("the options argument", given));
  RDMAPMD_TRY(require_size(*given));
  const std::span bytes(reinterpret_cast<const uint8_t*>(given), given->size);
  const size_t known = std::min(bytes.size(), sizeof(Options));
  if (std::ranges::any_of(bytes.subspan(known), [](uint8_t byte) { return byte != 0; }))
    return fail(EOPNOTSUPP, "the options use a field that this version of the library does not have");
  Options options{};
  std::memcpy(&options, given, known);
  options.size = sizeof options;
  return options;
}

// Fills in exactly `wanted->size` bytes, with zero for fields that this library lacks.
template <class Struct>
Result<> copy_out(Struct answer, Struct* wanted) {
  RDMAPMD_TRY(require_size(*wanted));
  answer.size = wanted->size;
  std::memset(wanted, 0, answer.size);
  std::memcpy(wanted, &answer, std::min(answer.size, sizeof answer));
  return {};
}

}  // namespace rdmapmd
