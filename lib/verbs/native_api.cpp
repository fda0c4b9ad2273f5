#include "verbs/native_api.h"

#include <dlfcn.h>

#include "verbs/environment.h"

namespace rdmapmd::verbs {

NativeApi api{};

namespace {

// If the program exports a DPDK of its own, the constructors of DPDK's shared libraries would register with
// that one, and panic.
Result<> require_no_other_dpdk() {
  if (dlsym(RTLD_DEFAULT, "rte_eal_init") == nullptr) return {};
  if (void* ours = dlopen(RDMAPMD_EAL_SONAME, RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(ours);
    return {};
  }
  return fail(
      ENOTSUP,
      "this program has a DPDK other than {}, which the device needs: open the port with share=NAME in "
      "another process, and give this one the device shm,join=NAME",
      RDMAPMD_EAL_SONAME);
}

}  // namespace

// The module with EAL has every driver, so it is never replaced. Neither module is unloaded.
Result<> load_native_api(bool needs_eal) {
  if (api.start_eal != nullptr || (api.open != nullptr && !needs_eal)) return {};
  if (needs_eal) RDMAPMD_TRY(require_no_other_dpdk());
  const std::string path = fmt::format("{}/native-{}.so", library_directory(), needs_eal ? "eal" : "shm");
  void* module = dlopen(path.c_str(), RTLD_NOW);
  const void* table = module != nullptr ? dlsym(module, kNativeApiSymbol) : nullptr;
  if (table == nullptr) return fail(ENOENT, "cannot load the device's driver: {}", dlerror());
  api = *static_cast<const NativeApi*>(table);
  return {};
}

}  // namespace rdmapmd::verbs
