#!/bin/bash
# Generates a version script and stubs from an installed library of rdma-core that the facade replaces. The symbols are
# read at build time, since the library's private symbol version changes with each release.
# usage: generate-stubs.sh LIBRARY MAP SOURCE
#   MAP     the version script to write, which gives each symbol the version that it has in LIBRARY
#   SOURCE  the C file to write, with a weak stub for each symbol, so that a call the facade lacks fails with EOPNOTSUPP
set -euo pipefail
symbols=$(nm -D --defined-only "$1" | awk 'split($3, part, "@@") == 2 { print part[2], part[1], $2 }' | sort -V)

{
  awk '$1 != version { printf "%s%s {\n", version ? "};\n" : "", $1; version = $1 }
       { print "  " $2 ";" }
       END { print "};" }' <<<"$symbols"
  echo 'RDMAPMD_FACADE { global: _ZN7rdmapmd*; _ZNK7rdmapmd*; local: _Z*; };'
} >"$2"

# A stub's return value follows from the function's name: a null pointer, -1, or the errno itself.
{
  echo '#include <errno.h>'
  echo '#define WEAK __attribute__((weak, visibility("default")))'
  awk '$3 != "T" { print "WEAK long " $2 ";"; next }
       $2 ~ /^(verbs_register_driver|__verbs_log)/ { print "WEAK void " $2 "(void) {}"; next }
       { result = $2 ~ /^r/ ? "-1" : $2 ~ /^ibv_(import|reg)_|open_device|alloc_context/ && $2 !~ /_cmd_/ ? "0" : "EOPNOTSUPP"
         print "WEAK long " $2 "(void) { errno = EOPNOTSUPP; return " result "; }" }' <<<"$symbols"
} >"$3"
