#pragma once

namespace rdmapmd::verbs {

// Installs a handler for SIGSEGV and SIGBUS. When the software adapter then accesses registered memory that
// has been protected, truncated or unmapped, the WR fails and the process goes on. The program's own handlers
// still get every other SIGSEGV and SIGBUS.
void catch_faults();

}  // namespace rdmapmd::verbs
