#pragma once

namespace rdmapmd::verbs {

// From now on, an access of the software adapter to registered memory that is protected, truncated or
// unmapped fails its request. The program's own handlers still get every other SIGSEGV and SIGBUS.
void catch_faults();

}  // namespace rdmapmd::verbs
