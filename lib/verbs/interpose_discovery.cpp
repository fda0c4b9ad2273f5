// Interposes the C library's calls through which programs look for RDMA devices: those that take a path (see
// sysfs.h), and those of netlink (see netlink.h). For any other path or socket they only compare a few bytes.
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <type_traits>

#include "verbs/interpose.h"
#include "verbs/netlink.h"
#include "verbs/sysfs.h"

namespace rdmapmd::verbs {
namespace {

// Returns what follows `prefix` in `path`, or null.
const char* after_prefix(const char* path, const char* prefix) {
  for (; *prefix != '\0'; ++prefix, ++path) {
    if (*path != *prefix) return nullptr;
    while (path[0] == '/' && path[1] == '/') ++path;
  }
  return path;
}

// The kernel's own RDMA devices are hidden, as they are from ibv_get_device_list().
bool is_device_path(const char* path) {
  if (path == nullptr) return false;
  for (const char* directory : {"/sys/class/infiniband", "/sys/class/infiniband_verbs", "/dev/infiniband"})
    if (const char* rest = after_prefix(path, directory); rest != nullptr && (*rest == '/' || *rest == '\0'))
      return true;
  return false;
}

// This is not inlined, so that other calls, which may be on a small signal stack, need no buffer.
template <class Call>
[[gnu::noinline]] auto call_in_tree(const char* path, Call call) {
  PathBuffer buffer;
  return call(path_in_tree(path, buffer));
}

template <class Call>
auto redirect(const char* path, Call call) {
  return is_device_path(path) ? call_in_tree(path, call) : call(path);
}

// Returns the errno with which opening is refused, or 0. Nothing can be written, and no kernel driver is
// behind the device nodes.
int open_refusal(const char* path, bool writes) {
  if (!is_device_path(path)) return 0;
  if (call_in_tree(path, [](const char* to) { return std::strcmp(to, "/dev/null") == 0; })) return ENXIO;
  return writes ? EACCES : 0;
}

// A relative path may lead into the tree too, so it is the opened file that is checked.
template <class Call>
int open_descriptor(const char* path, int flags, Call call) {
  const bool has_text = (flags & (O_PATH | O_DIRECTORY)) == 0;
  int error = has_text ? open_refusal(path, (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) != 0) : 0;
  if (error == 0) {
    const int fd = redirect(path, call);
    if (fd < 0 || !has_text || !may_be_attribute(path) || (error = fill_attribute(fd)) == 0) return fd;
    close(fd);
  }
  errno = error;
  return -1;
}

// `release` closes the stream if its attribute cannot be read.
template <class Call, class Release>
FILE* open_stream(const char* path, const char* mode, Call call, Release release) {
  int error = open_refusal(path, mode[0] != 'r' || std::strchr(mode, '+') != nullptr);
  if (error == 0) {
    FILE* stream = redirect(path, call);
    if (stream == nullptr || path == nullptr || !may_be_attribute(path)) return stream;
    if ((error = fill_attribute(fileno(stream))) == 0) return stream;
    release(stream);
  }
  errno = error;
  return nullptr;
}

template <class Call>
char* resolve_path(const char* path, Call call) {
  if (!is_device_path(path)) return call(path);
  char* resolved = call_in_tree(path, call);
  if (const char* outside = resolved != nullptr ? path_outside_tree(resolved) : nullptr)
    std::memmove(resolved, outside, std::strlen(outside) + 1);
  return resolved;
}

// The C library's glob() does not call the interposed functions unless it is given them.
int with_own_calls(const char* pattern, int flags, glob_t* found) {
  if (!is_device_path(pattern) || (flags & GLOB_ALTDIRFUNC) != 0) return flags;
  found->gl_opendir = [](const char* path) -> void* { return opendir(path); };
  found->gl_readdir = [](void* directory) { return readdir(static_cast<DIR*>(directory)); };
  found->gl_closedir = [](void* directory) { closedir(static_cast<DIR*>(directory)); };
  found->gl_stat = stat;
  found->gl_lstat = lstat;
  return flags | GLOB_ALTDIRFUNC;
}

ssize_t after_send(ssize_t result, int fd, std::span<const iovec> parts) {
  return result < 0 && errno == ECONNREFUSED ? answer_rdma_netlink(fd, parts) : result;
}

ssize_t after_send(ssize_t result, int fd, const void* data, size_t size) {
  const iovec part{const_cast<void*>(data), size};
  return after_send(result, fd, {&part, 1});
}

using Text = const char*;
using Stat = struct stat*;

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off

// Interposes `name`. The body calls the C library's function as `next`. That is resolved in advance, since
// many of these calls are made in signal handlers, where dlsym() is not safe.
#define WRAP(Result, name, parameters, ...)                                    \
  static constinit NextSymbol<Result parameters> next_##name(#name);           \
  [[gnu::constructor]] static void resolve_##name() { next_##name.get(); }     \
  RDMAPMD_INTERPOSE(#name, Result interposed_##name parameters) {              \
    auto* const next = next_##name.get();                                      \
    __VA_ARGS__;                                                               \
  }
// On a 64-bit machine, the call with the suffix 64 takes the same types.
#define WRAP_64(Result, name, ...) WRAP(Result, name, __VA_ARGS__) WRAP(Result, name##64, __VA_ARGS__)
static_assert(sizeof(void*) == 8);

// Calls `next` with these arguments, among which `to` is the redirected path.
#define NEXT(...) [&](Text to) { return next(__VA_ARGS__); }
#define READ_MODE                                                                                   \
  va_list rest;                                                                                     \
  va_start(rest, flags);                                                                            \
  const mode_t mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
  va_end(rest)

WRAP_64(int, open, (Text path, int flags, ...), READ_MODE; return open_descriptor(path, flags, NEXT(to, flags, mode)))
WRAP_64(int, openat, (int at, Text path, int flags, ...),
        READ_MODE; return open_descriptor(path, flags, NEXT(at, to, flags, mode)))
WRAP(int, __open_2, (Text path, int flags), return open_descriptor(path, flags, NEXT(to, flags)))
WRAP(int, __open64_2, (Text path, int flags), return open_descriptor(path, flags, NEXT(to, flags)))
WRAP(int, __openat_2, (int at, Text path, int flags), return open_descriptor(path, flags, NEXT(at, to, flags)))
WRAP(int, __openat64_2, (int at, Text path, int flags), return open_descriptor(path, flags, NEXT(at, to, flags)))
WRAP_64(FILE*, fopen, (Text path, Text mode), return open_stream(path, mode, NEXT(to, mode), fclose))
WRAP_64(FILE*, freopen, (Text path, Text mode, FILE* stream),
        return open_stream(path, mode, NEXT(to, mode, stream), [](FILE*) {}))

WRAP_64(int, stat, (Text path, Stat status), return redirect(path, NEXT(to, status)))
WRAP_64(int, lstat, (Text path, Stat status), return redirect(path, NEXT(to, status)))
WRAP_64(int, fstatat, (int at, Text path, Stat status, int flags), return redirect(path, NEXT(at, to, status, flags)))
WRAP(int, statx, (int at, Text path, int flags, unsigned mask, void* status),
     return redirect(path, NEXT(at, to, flags, mask, status)))
WRAP_64(int, statfs, (Text path, void* status), return redirect(path, NEXT(to, status)))
WRAP_64(int, statvfs, (Text path, void* status), return redirect(path, NEXT(to, status)))
WRAP(int, access, (Text path, int mode), return redirect(path, NEXT(to, mode)))
WRAP(int, eaccess, (Text path, int mode), return redirect(path, NEXT(to, mode)))
WRAP(int, euidaccess, (Text path, int mode), return redirect(path, NEXT(to, mode)))
WRAP(int, faccessat, (int at, Text path, int mode, int flags), return redirect(path, NEXT(at, to, mode, flags)))
WRAP(ssize_t, getxattr, (Text path, Text name, void* value, size_t size),
     return redirect(path, NEXT(to, name, value, size)))
WRAP(ssize_t, lgetxattr, (Text path, Text name, void* value, size_t size),
     return redirect(path, NEXT(to, name, value, size)))
WRAP(ssize_t, listxattr, (Text path, char* names, size_t size), return redirect(path, NEXT(to, names, size)))
WRAP(ssize_t, llistxattr, (Text path, char* names, size_t size), return redirect(path, NEXT(to, names, size)))

WRAP(int, chdir, (Text path), return redirect(path, NEXT(to)))
WRAP(DIR*, opendir, (Text path), return redirect(path, NEXT(to)))
WRAP_64(int, scandir, (Text path, void* list, void* filter, void* order),
        return redirect(path, NEXT(to, list, filter, order)))
WRAP_64(int, scandirat, (int at, Text path, void* list, void* filter, void* order),
        return redirect(path, NEXT(at, to, list, filter, order)))
// glob() and glob64() have a version in ibverbs.symbols. The older glob() reads its argument differently, and
// is left alone.
WRAP_64(int, glob, (Text pattern, int flags, void* on_error, glob_t* found),
        return next(pattern, with_own_calls(pattern, flags, found), on_error, found))

WRAP(ssize_t, readlink, (Text path, char* text, size_t size), return redirect(path, NEXT(to, text, size)))
WRAP(ssize_t, readlinkat, (int at, Text path, char* text, size_t size),
     return redirect(path, NEXT(at, to, text, size)))
WRAP(ssize_t, __readlink_chk, (Text path, char* text, size_t size, size_t room),
     return redirect(path, NEXT(to, text, size, room)))
WRAP(ssize_t, __readlinkat_chk, (int at, Text path, char* text, size_t size, size_t room),
     return redirect(path, NEXT(at, to, text, size, room)))
WRAP(char*, realpath, (Text path, char* text), return resolve_path(path, NEXT(to, text)))
WRAP(char*, __realpath_chk, (Text path, char* text, size_t room), return resolve_path(path, NEXT(to, text, room)))
WRAP(char*, canonicalize_file_name, (Text path), return resolve_path(path, NEXT(to)))

// Programs that were built before glibc 2.33 call these, which dlsym() no longer finds. Their first argument is the
// version of struct stat, of which a 64-bit machine has only one.
#define OLD_STAT(name, parameters, at, flags) \
  RDMAPMD_INTERPOSE(#name, int interposed_##name parameters) { return interposed_fstatat(at, path, status, flags); }
OLD_STAT(__xstat, (int, Text path, Stat status), AT_FDCWD, 0)
OLD_STAT(__xstat64, (int, Text path, Stat status), AT_FDCWD, 0)
OLD_STAT(__lxstat, (int, Text path, Stat status), AT_FDCWD, AT_SYMLINK_NOFOLLOW)
OLD_STAT(__lxstat64, (int, Text path, Stat status), AT_FDCWD, AT_SYMLINK_NOFOLLOW)
OLD_STAT(__fxstatat, (int, int at, Text path, Stat status, int flags), at, flags)
OLD_STAT(__fxstatat64, (int, int at, Text path, Stat status, int flags), at, flags)

WRAP(int, socket, (int domain, int type, int protocol),
     return domain == AF_NETLINK && protocol == NETLINK_RDMA ? open_rdma_netlink(type) : next(domain, type, protocol))
WRAP(ssize_t, send, (int fd, const void* data, size_t size, int flags),
     return after_send(next(fd, data, size, flags), fd, data, size))
WRAP(ssize_t, sendto, (int fd, const void* data, size_t size, int flags, const sockaddr* to, socklen_t to_size),
     return after_send(next(fd, data, size, flags, to, to_size), fd, data, size))
WRAP(ssize_t, sendmsg, (int fd, const msghdr* message, int flags),
     const ssize_t result = next(fd, message, flags);
     return result >= 0 || errno == EFAULT ? result : after_send(result, fd, {message->msg_iov, message->msg_iovlen}))

#undef WRAP
#undef WRAP_64
#undef NEXT
#undef READ_MODE
#undef OLD_STAT
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace rdmapmd::verbs
