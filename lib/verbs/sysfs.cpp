// The sysfs calls of libibverbs, and the device node that programs expect a kernel device to have.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "verbs/export.h"
#include "verbs/interpose.h"

namespace {

// UCX skips a device whose node it cannot find, so that path is redirected to /dev/null.
const char* redirect_device_node(const char* path) {
  return path != nullptr && std::string_view(path) == "/dev/infiniband/rdmapmd0" ? "/dev/null" : path;
}

}  // namespace

RDMAPMD_INTERPOSE("stat", int interposed_stat(const char* path, struct stat* status)) {
  return fstatat(AT_FDCWD, redirect_device_node(path), status, 0);
}

RDMAPMD_INTERPOSE("access", int interposed_access(const char* path, int mode)) {
  return faccessat(AT_FDCWD, redirect_device_node(path), mode, 0);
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
