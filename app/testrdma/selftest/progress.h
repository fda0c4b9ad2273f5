// The records by which the process that runs the steps reports to its supervisor. Its output is a pipe, which
// carries them among whatever DPDK and the drivers print.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace testrdma::selftest {

// A record is this character, its kind, its text and a newline.
inline constexpr char kRecordSeparator = '\x1e';

enum class Record : char {
  step = 'B',  // a step begins, and the text is its name
  passed = 'P',
  failed = 'F',   // with the cause
  skipped = 'S',  // with the reason
  fact = 'N',     // a line about the device, for the report
  done = 'D',     // there are no more steps
};

inline void tell(Record kind, std::string text = {}) {
  std::ranges::replace(text, '\n', ' ');
  std::fflush(stdout);
  std::fputs(fmt::format("{}{}{}\n", kRecordSeparator, static_cast<char>(kind), text).c_str(), stderr);
}

// Ends a step that cannot run, with the reason.
struct Skipped : std::runtime_error {
  using runtime_error::runtime_error;
};

}  // namespace testrdma::selftest
