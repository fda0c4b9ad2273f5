// The files of a kernel device, as far as programs look for them.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "verbs/export.h"
#include "verbs/interpose.h"

namespace {

// UCX passes over a device whose node it cannot find.
const char* or_stand_in(const char* path) {
  return path != nullptr && std::string_view(path) == "/dev/infiniband/rdmapmd0" ? "/dev/null" : path;
}

}  // namespace

RDMAPMD_INTERPOSE("stat", int interposed_stat(const char* path, struct stat* status)) {
  return fstatat(AT_FDCWD, or_stand_in(path), status, 0);
}

RDMAPMD_INTERPOSE("access", int interposed_access(const char* path, int mode)) {
  return faccessat(AT_FDCWD, or_stand_in(path), mode, 0);
}

RDMAPMD_EXPORT const char* ibv_get_sysfs_path() { return "/sys"; }

RDMAPMD_EXPORT int ibv_read_sysfs_file(const char* directory, const char* file, char* text, size_t size) {
  std::ifstream stream(fmt::format("{}/{}", directory, file));
  if (!stream) return -1;
  auto length = static_cast<size_t>(stream.read(text, static_cast<std::streamsize>(size)).gcount());
  if (length != 0 && text[length - 1] == '\n') --length;
  if (length == size) return -1;
  text[length] = '\0';
  return static_cast<int>(length);
}
