// With --stats, rdmapmd-run stays as the command's parent, so that it can report before the caller sees the
// command end. It passes signals down and the exit status up.
#pragma once

#include <functional>

namespace rdmapmd::run {

// Forks, and returns only in the child. When that has ended, the parent calls `report` and ends in the same
// way. Throws Failure.
void continue_in_child(const std::function<void()>& report);

}  // namespace rdmapmd::run
