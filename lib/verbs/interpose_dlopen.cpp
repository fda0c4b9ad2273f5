// Interposes dlopen(), so that a program that opens its own copy of libibverbs or librdmacm by path gets the
// facade's.
#include <cstring>

#include "verbs/interpose.h"

namespace {

constinit rdmapmd::verbs::NextSymbol<void*(const char*, int)> next_dlopen("dlopen");

// The facade is loaded already, so its sonames find it. A name such as libibverbs-1a2b.so.1 is a copy inside
// a Python wheel.
const char* redirect_library(const char* path) {
  const char* name = basename(path);
  for (const char* soname : {"libibverbs.so.1", "librdmacm.so.1"}) {
    const size_t stem = std::strcspn(soname, ".");
    if (std::strncmp(name, soname, stem) == 0 && (name[stem] == '.' || name[stem] == '-')) return soname;
  }
  return path;
}

}  // namespace

// This must end in a tail call. The C library finds the caller by the return address, and searches that
// caller's RUNPATH.
RDMAPMD_INTERPOSE("dlopen", void* interposed_dlopen(const char* path, int flags)) {
  RDMAPMD_MUSTTAIL return next_dlopen.get()(path != nullptr ? redirect_library(path) : nullptr, flags);
}
