#pragma once

#include "testrdma/options.h"

namespace testrdma::selftest {

// Runs the steps of the selftest, from the start of EAL to its end, and reports each with progress.h's
// records.
void run_steps(const Options& options);

}  // namespace testrdma::selftest
