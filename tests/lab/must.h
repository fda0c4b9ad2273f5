// Error checks for the lab's plain verbs programs, which exit at the first call that fails.
#pragma once

#include <fmt/format.h>

#include <cstring>
#include <source_location>

inline void must(bool done, std::source_location where = std::source_location::current()) {
  if (!done) throw std::runtime_error(fmt::format("line {} fails: {}", where.line(), std::strerror(errno)));
}

template <class Object>
Object* made(Object* object, std::source_location where = std::source_location::current()) {
  must(object != nullptr, where);
  return object;
}
