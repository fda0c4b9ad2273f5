#pragma once

// Marks a function of the libibverbs or librdmacm ABI. Its symbol version is copied from the installed
// library (see generate-stubs.sh).
#define RDMAPMD_EXPORT extern "C" [[gnu::visibility("default")]]

// Marks an internal symbol of our libibverbs that our librdmacm or rdmapmd-run uses.
#define RDMAPMD_SHARED [[gnu::visibility("default")]]
