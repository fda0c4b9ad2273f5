// Fails the build unless the public header has the project's version, which meson defines as RDMAPMD_VERSION.
#include <rte_common.h>

#include <string_view>

#include "rdmapmd.h"

static_assert(std::string_view(RDMAPMD_VERSION) ==
                  RTE_STR(RDMAPMD_VERSION_MAJOR.RDMAPMD_VERSION_MINOR.RDMAPMD_VERSION_PATCH),
              "the version macros in rdmapmd.h differ from the version in meson.build");
