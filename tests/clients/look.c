// Looks for the device in the ways that no stock program of the tests does.
// usage: look calls   makes each of the C library's calls that take a path
//        look fork    reads the GUID and a GID, and then opens the device in a child
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PORT "/sys/class/infiniband/rdmapmd0/ports/1"
#define CHECK(condition) check(condition, #condition)
// Finds a function that today's headers do not declare.
#define HIDDEN(name, ...) ((int (*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, name))

static void check(int holds, const char* condition) {
  if (holds) return;
  fprintf(stderr, "failed: %s (%s)\n", condition, strerror(errno));
  exit(1);
}

static int reads(int fd, const char* expected) {
  char text[64] = "";
  return read(fd, text, sizeof text - 1) > 0 && strcmp(text, expected) == 0;
}

static void open_attributes(void) {
  const char* active = "4: ACTIVE\n";
  const int port = open(PORT, O_RDONLY | O_DIRECTORY);
  CHECK(reads(open(PORT "/state", O_RDONLY), active));
  CHECK(reads(open64("/sys//class/infiniband/rdmapmd0/ports/1/gids/../state", O_RDONLY), active));
  CHECK(reads(openat(port, "state", O_RDONLY), active));
  CHECK(reads(HIDDEN("__open_2", const char*, int)(PORT "/state", O_RDONLY), active));
  CHECK(reads(HIDDEN("__open64_2", const char*, int)(PORT "/state", O_RDONLY), active));
  CHECK(reads(HIDDEN("__openat_2", int, const char*, int)(port, "state", O_RDONLY), active));
  CHECK(reads(HIDDEN("__openat64_2", int, const char*, int)(port, "state", O_RDONLY), active));
  CHECK(freopen(PORT "/state", "r", stdin) == stdin && reads(STDIN_FILENO, active));
  FILE* stream = fopen(PORT "/state", "re");
  CHECK(stream != NULL && reads(fileno(stream), active) && fcntl(fileno(stream), F_GETFD) == FD_CLOEXEC);
  CHECK(write(fileno(stream), "x", 1) < 0 && fclose(stream) == 0);
  CHECK(open(PORT "/state", O_WRONLY) < 0 && errno == EACCES);
  CHECK(open(PORT "/colour", O_RDONLY) < 0 && errno == ENOENT);
  CHECK(open("/dev/infiniband/uverbs0", O_RDWR) < 0 && errno == ENXIO);
}

static void find_files(void) {
  struct stat status;
  const char* node = "/dev/infiniband/uverbs0";
  const char* old_names[] = {"__xstat", "__xstat64", "__lxstat", "__lxstat64"};
  for (size_t i = 0; i < sizeof old_names / sizeof *old_names; ++i)
    CHECK(HIDDEN(old_names[i], int, const char*, struct stat*)(1, node, &status) == 0 &&
          S_ISCHR(status.st_mode));
  CHECK(HIDDEN("__fxstatat", int, int, const char*, struct stat*, int)(1, AT_FDCWD, PORT, &status, 0) == 0);
  CHECK(S_ISDIR(status.st_mode));
  CHECK(access(node, R_OK | W_OK) == 0 && eaccess(PORT "/state", R_OK) == 0);

  char* resolved = realpath(PORT "/gids/..", NULL);
  CHECK(resolved != NULL && strcmp(resolved, PORT) == 0);
  free(resolved);
  glob_t found;
  CHECK(glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &found) == 0);
  CHECK(found.gl_pathc == 1 && strcmp(found.gl_pathv[0], PORT "/state") == 0);
  globfree(&found);
}

static void look_and_fork(void) {
  struct ibv_device** list = ibv_get_device_list(NULL);
  const __be64 guid = ibv_get_device_guid(*list);
  CHECK(guid != 0);
  CHECK(reads(open(PORT "/gid_attrs/types/0", O_RDONLY), "RoCE v2\n"));
  if (fork() == 0) {
    struct ibv_context* context = ibv_open_device(*list);
    CHECK(context != NULL && ibv_get_device_guid(*list) != 0);
    _exit(0);
  }
  int status = 1;
  CHECK(wait(&status) > 0 && status == 0);
  ibv_free_device_list(list);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  if (strcmp(argv[1], "fork") == 0) {
    look_and_fork();
  } else {
    open_attributes();
    find_files();
  }
  return 0;
}
