#!/usr/bin/env bats
# What `meson install` gives a user.

setup_file() {
  meson install -C "$BUILD" --no-rebuild --quiet --destdir "$BATS_FILE_TMPDIR"
  PKG_CONFIG_PATH=$(dirname "$(find "$BATS_FILE_TMPDIR" -name rdmapmd.pc)")
  export PKG_CONFIG_PATH
}

@test "the installed testrdma finds its library" {
  "$(pkg-config --variable=prefix rdmapmd)/bin/testrdma" --version
}

@test "the library exports its API and nothing else" {
  diff <(nm -D --defined-only --without-symbol-versions "$(pkg-config --variable=libdir rdmapmd)/librdmapmd.so" |
    awk '$2 != "A" { print $3 }' | sort) \
    <(grep -vE '^(static|typedef)' "$(pkg-config --variable=includedir rdmapmd)/rdmapmd.h" |
      grep -oP '^\w.*\K\brdmapmd_\w+(?=\()' | sort)
}

@test "the header stands alone as C11 and as C++" {
  local header
  header=$(pkg-config --variable=includedir rdmapmd)/rdmapmd.h
  cc -x c -std=c11 -Wall -Wextra -Wpedantic -Werror -fsyntax-only - <<<"#include \"$header\""
  c++ -x c++ -std=c++11 -Wall -Wextra -Wpedantic -Werror -fsyntax-only - <<<"#include \"$header\""
}

@test "the manual has every call, and each manual page every option" {
  local prefix tool word
  prefix=$(pkg-config --variable=prefix rdmapmd)
  while read -r word; do
    grep -qF "\`${word#rdmapmd_}\`" "$BATS_TEST_DIRNAME/../../doc/api.md" || { echo "$word" && false; }
  done < <(nm -D --defined-only --without-symbol-versions "$BUILD/librdmapmd.so" | awk '$2 != "A" { print $3 }')
  for tool in testrdma rdmapmd-run; do
    "$prefix/bin/$tool" --help | grep -oP -- '--[a-z][a-z-]+' >"$BATS_TEST_TMPDIR/options"
    while read -r word; do
      sed 's/\\-/-/g' "$prefix/share/man/man1/$tool.1" | grep -qF -- "$word" || { echo "$tool $word" && false; }
    done <"$BATS_TEST_TMPDIR/options"
  done
}

@test "the example builds against the installed library and echoes" {
  local flags
  read -ra flags <<<"$SANITIZE $(pkg-config --cflags --libs rdmapmd)"
  export SRQ_ECHO=$BATS_TEST_TMPDIR/srq_echo
  cc "$(pkg-config --variable=prefix rdmapmd)/share/rdmapmd/examples/srq_echo.c" "${flags[@]}" -o "$SRQ_ECHO"
  LD_LIBRARY_PATH=$(pkg-config --variable=libdir rdmapmd) "$BUILD/tests/apps/echo_client"
}

@test "the XRC example reaches three processes" {
  local flags
  read -ra flags <<<"$SANITIZE $(pkg-config --cflags --libs rdmapmd)"
  cc "$(pkg-config --variable=prefix rdmapmd)/share/rdmapmd/examples/xrc_fan_out.c" "${flags[@]}" -o "$BATS_TEST_TMPDIR/fan"
  # It leaves its objects to the exit.
  ASAN_OPTIONS=detect_leaks=0 LD_LIBRARY_PATH=$(pkg-config --variable=libdir rdmapmd) "$BATS_TEST_TMPDIR/fan" >"$BATS_TEST_TMPDIR/out"
  [[ $(cut -d ' ' -f 2 "$BATS_TEST_TMPDIR/out" | sort -u | wc -l) == 3 ]]
  [[ $(cut -d : -f 2 "$BATS_TEST_TMPDIR/out" | sort | xargs) == 'message 0 message 1 message 2' ]]
}
