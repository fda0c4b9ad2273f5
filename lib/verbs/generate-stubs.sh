#!/bin/bash
# Generates the version script and the stubs of one of the facade's libraries.
# usage: generate-stubs.sh SYMBOLS MAP SOURCE
#   SYMBOLS  has lines of a symbol version, a kind, and names. The kind `defined` means that the facade implements
#            the calls. For other calls it says how the stub fails with EOPNOTSUPP: by returning `null`, `-1` or the
#            `errno` itself. A `void` stub does nothing, and `data` is a variable.
#   MAP      the version script to write
#   SOURCE   the C file to write
#
# The version of rdma-core's private symbols, which its providers import, is renamed in many releases. So those symbols
# get no version, which the dynamic linker accepts for any, and the library declares the name of each release.
set -euo pipefail
symbols=$(awk '!/^#/ { for (i = 3; i <= NF; ++i) print $1, $2, $i }' "$1")
private_releases=()
if grep -q '^private' "$1"; then private_releases=({15..65}); fi

{
  awk '$1 == "private" { next }
       $1 != version { printf "%s%s {\n", version ? "};\n" : "", $1; version = $1 }
       { print "  " $3 ";" }
       END { print "};" }' <<<"$symbols"
  for release in "${private_releases[@]}"; do echo "IBVERBS_PRIVATE_$release {};"; done
  echo 'RDMAPMD_FACADE { global: _ZN7rdmapmd*; _ZNK7rdmapmd*; local: _Z*; };'
} >"$2"

{
  echo '#include <errno.h>'
  echo '#pragma GCC visibility push(default)'
  awk 'BEGIN { result["null"] = 0; result["-1"] = -1; result["errno"] = "EOPNOTSUPP" }
       $2 == "data" { print "long " $3 ";" }
       $2 == "void" { print "void " $3 "(void) {}" }
       $2 in result { print "long " $3 "(void) { errno = EOPNOTSUPP; return " result[$2] "; }" }' <<<"$symbols"
  for release in "${private_releases[@]}"; do echo "void verbs_register_driver_$release(void) {}"; done
} >"$3"
