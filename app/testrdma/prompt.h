#pragma once

#include "session.h"

namespace testrdma {

// Runs commands from standard input until `quit` or its end. `summary` gives the run so far.
// Returns false if a run had an error, or if a command from a file was refused.
bool run_prompt(Session& session, const std::function<Json()>& summary);

}  // namespace testrdma
