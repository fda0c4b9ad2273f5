/* Opens the first device, and prints its name. The tests build it in each way that users' programs are built.
 *   -DLIBRARY=PATH  loads libibverbs from there with dlopen()
 *   -DWITH_EAL      first starts EAL with its arguments
 *   -DIMPORT=NAME   also imports that function, and never calls it */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

#ifdef LIBRARY
#define VERB(name) ((__typeof__(&(name)))dlsym(dlopen(LIBRARY, RTLD_NOW), #name))
#else
#define VERB(name) name
#endif

#ifdef IMPORT
void IMPORT(void);
void (*imported)(void) = IMPORT;
#endif

int rte_eal_init(int argc, char** argv);

int main(int argc, char** argv) {
#ifdef WITH_EAL
  if (rte_eal_init(argc, argv) < 0) return 2;
#else
  if (argc > 1) return fprintf(stderr, "%s takes no arguments\n", *argv);
#endif
  struct ibv_device** devices = VERB(ibv_get_device_list)(NULL);
  struct ibv_context* context = devices != NULL && *devices != NULL ? VERB(ibv_open_device)(*devices) : NULL;
  if (context == NULL) return 1;
  printf("opened %s\n", context->device->name);
  VERB(ibv_free_device_list)(devices);
  return VERB(ibv_close_device)(context);
}
