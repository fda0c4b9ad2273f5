/* Loads the facade as a plug-in would, probes for devices, and unloads it while its thread runs. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char** argv) {
  for (int round = 0; argc == 2 && round < 10; ++round) {
    void* library = dlopen(argv[1], RTLD_NOW);
    if (library == NULL) {
      fprintf(stderr, "%s\n", dlerror());
      return 1;
    }
    void* (*get_devices)(int*) = (void* (*)(int*))dlsym(library, "rdma_get_devices");
    void (*free_devices)(void*) = (void (*)(void*))dlsym(library, "rdma_free_devices");
    int count = 0;
    free_devices(get_devices(&count));
    if (count != 1 || dlclose(library) != 0) return 1;
    usleep(10000);
  }
  return argc == 2 ? 0 : 2;
}
