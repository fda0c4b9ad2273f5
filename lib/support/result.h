// How control code reports failure.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <tl/expected.hpp>
#include <utility>

namespace rdmapmd {

struct Error {
  int code;  // a positive errno
  std::string message;
};

template <class T = void>
using Result = tl::expected<T, Error>;

template <class... Args>
[[nodiscard]] tl::unexpected<Error> fail(int code, fmt::format_string<Args...> format, Args&&... args) {
  return tl::unexpected(Error{code, fmt::format(format, std::forward<Args>(args)...)});
}

// An Error as an exception. It is for code whose members must unwind in order, such as a card's bring-up.
struct Failure : std::runtime_error {
  template <class... Args>
  Failure(int errno_value, fmt::format_string<Args...> format, Args&&... args)
      : runtime_error(fmt::format(format, std::forward<Args>(args)...)), code(errno_value) {}

  int code;
};

// Returns a Result's value, or throws its error as Failure.
template <class T>
T value_of(Result<T> result) {
  if (!result) throw Failure(result.error().code, "{}", result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// Runs `call`, and turns a Failure that it throws into a Result.
template <class Call>
Result<> attempt(Call call) {
  try {
    call();
    return {};
  } catch (const Failure& failure) {
    return fail(failure.code, "{}", failure.what());
  }
}

// Runs work that has no caller to report to, and swallows its exceptions. Returns the errno of the failure,
// or 0.
template <class Call>
int try_quietly(Call call) noexcept {
  try {
    call();
    return 0;
  } catch (const Failure& failure) {
    return failure.code;
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  } catch (const std::exception&) {
    return EIO;
  }
}

}  // namespace rdmapmd

// Returns the error of a failed Result to the caller.
#define RDMAPMD_TRY(expression)                                                                        \
  do {                                                                                                 \
    if (auto&& outcome_ = (expression); !outcome_) return tl::unexpected(std::move(outcome_.error())); \
  } while (false)
