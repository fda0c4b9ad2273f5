// How control code reports failure.
#pragma once

#include <fmt/format.h>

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

}  // namespace rdmapmd

// Returns the error of a failed Result to the caller.
#define RDMAPMD_TRY(expression)                                                                        \
  do {                                                                                                 \
    if (auto&& outcome_ = (expression); !outcome_) return tl::unexpected(std::move(outcome_.error())); \
  } while (false)
