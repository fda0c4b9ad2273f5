#pragma once

// Marks a function of the libibverbs or librdmacm ABI. It must be listed as `defined` in that
// library's .symbols file, which gives its symbol version.
#define RDMAPMD_EXPORT extern "C" [[gnu::visibility("default")]]

// Marks an internal symbol of our libibverbs that our librdmacm or rdmapmd-run uses.
#define RDMAPMD_SHARED [[gnu::visibility("default")]]
