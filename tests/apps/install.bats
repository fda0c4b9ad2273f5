#!/usr/bin/env bats
# Tests of the files that `meson install` installs.
bats_require_minimum_version 1.5.0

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

@test "the version macros are those of the build, and compare in the preprocessor" {
  local major minor patch
  IFS=. read -r major minor patch <<<"$(pkg-config --modversion rdmapmd)"
  cc -x c -std=c11 -Wundef -Werror -fsyntax-only - <<<"#include \"$(pkg-config --variable=includedir rdmapmd)/rdmapmd.h\"
#if RDMAPMD_VERSION_MAJOR != $major || RDMAPMD_VERSION_MINOR != $minor || RDMAPMD_VERSION_PATCH != $patch
#error the header has another version
#elif !RDMAPMD_VERSION_AT_LEAST($major, $minor, $patch) || !RDMAPMD_VERSION_AT_LEAST(0, 0, 255)
#error the header is older than itself
#elif RDMAPMD_VERSION_AT_LEAST($major, $minor, $patch + 1) || RDMAPMD_VERSION_AT_LEAST($major + 1, 0, 0)
#error the header is newer than itself
#endif"
}

# Doxygen checks the parameters and return values, but cannot know that a comment must name the thread.
@test "the header documents every exported call, with the thread that may make it" {
  local documented
  documented=$(awk '/^\/\*\*/ { thread = 0 } /Thread: / { thread = 1 } thread && previous == " */"; { previous = $0 }' \
    "$(pkg-config --variable=includedir rdmapmd)/rdmapmd.h" | grep -oP '\brdmapmd_\w+(?=\()')
  run -1 grep -vxF "$documented" \
    <(nm -D --defined-only --without-symbol-versions "$BUILD/librdmapmd.so" | awk '$2 != "A" { print $3 }')
}

@test "each manual page has every option" {
  local prefix tool word
  prefix=$(pkg-config --variable=prefix rdmapmd)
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
  # The example exits without destroying its objects.
  ASAN_OPTIONS=detect_leaks=0 LD_LIBRARY_PATH=$(pkg-config --variable=libdir rdmapmd) "$BATS_TEST_TMPDIR/fan" >"$BATS_TEST_TMPDIR/out"
  [[ $(cut -d ' ' -f 2 "$BATS_TEST_TMPDIR/out" | sort -u | wc -l) == 3 ]]
  [[ $(cut -d : -f 2 "$BATS_TEST_TMPDIR/out" | sort | xargs) == 'message 0 message 1 message 2' ]]
}

# Debian's packages are built like this, where nothing that a test needs is installed.
@test "a build without tests neither compiles nor runs any" {
  meson setup "$BATS_TEST_TMPDIR" "$BATS_TEST_DIRNAME/../.." -Dtests=disabled
  meson introspect "$BATS_TEST_TMPDIR" --tests | jq -e '. == []'
  ninja -C "$BATS_TEST_TMPDIR" -n >"$BATS_TEST_TMPDIR/steps"
  grep -q ' app/testrdma/testrdma$' "$BATS_TEST_TMPDIR/steps"
  run -1 grep ' tests/' "$BATS_TEST_TMPDIR/steps"
}
