#pragma once

// A function of the library that this one stands in for. Its version comes from the installed one.
#define RDMAPMD_EXPORT extern "C" [[gnu::visibility("default")]]

// What librdmacm and rdmapmd-run share with libibverbs.
#define RDMAPMD_SHARED [[gnu::visibility("default")]]
