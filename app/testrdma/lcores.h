#pragma once

#include <functional>
#include <span>

#include "end.h"

namespace testrdma {

// Runs each worker of the ends on an lcore of its own, the first on the main one, until `control` returns on
// another thread.
void run_on_lcores(std::span<End* const> ends, const std::function<void()>& control);

}  // namespace testrdma
