#!/usr/bin/env bats
# Programs that were built against the latest release keep working.

bats_require_minimum_version 1.5.0

source=$BATS_TEST_DIRNAME/../..
released=$source/lib/rdmadev/rdmapmd.abi

# usage: compare_after STRUCT SED-SCRIPT   compares the release with itself, after an edit of one struct
compare_after() {
  sed "/<class-decl name='$1'/,/<\/class-decl>/ { $2 }" "$released" >"$BATS_TEST_TMPDIR/edited"
  "$source/config/abi" compare "$released" "$BATS_TEST_TMPDIR/edited"
}

# usage: append OFFSET NEW-SIZE   prints a script that adds a uint8_t. Both are in bits.
append() {
  local type
  type=$(xmllint --xpath "string(//typedef-decl[@name='uint8_t']/@id)" "$released")
  echo "s/size-in-bits='[0-9]*'/size-in-bits='$2'/;" \
    "s|</class-decl>|<data-member access='public' layout-offset-in-bits='$1'>" \
    "<var-decl name='more' type-id='$type' visibility='default'/></data-member>&|;"
}

@test "the ABI is that of the release, with additions at most" {
  [[ -z $SANITIZE && $(uname -m) == x86_64 ]] || skip "the release's ABI is of a plain build for x86-64"
  "$source/config/abi" dump "$BUILD/librdmapmd.so" >"$BATS_TEST_TMPDIR/now"
  "$source/config/abi" compare "$released" "$BATS_TEST_TMPDIR/now"
}

@test "the comparison allows a field past the end of a struct that has a size, and no other change" {
  compare_after rdmapmd_cm_param "$(append 448 512)"
  run -4 compare_after rdmapmd_cm_param "$(append 408 448)"
  run -4 compare_after rdmapmd_cm_param "$(append 448 512) s/offset-in-bits='400'/offset-in-bits='408'/"
  run -4 compare_after rdmapmd_wait "$(append 128 192)"
  sed /rdmapmd_flush/s/flush/drain/g "$released" >"$BATS_TEST_TMPDIR/renamed"
  run -12 "$source/config/abi" compare "$released" "$BATS_TEST_TMPDIR/renamed"
}

@test "the release's flags keep their values" {
  macros() { cc -dM -E "$1" | grep '^#define RDMAPMD_' | grep -vE '_VERSION_(MAJOR|MINOR|PATCH) ' | sort; }
  macros "$BATS_TEST_DIRNAME/released/rdmapmd.h" >"$BATS_TEST_TMPDIR/released"
  [[ -s $BATS_TEST_TMPDIR/released ]]
  [[ -z $(macros "$source/lib/rdmadev/rdmapmd.h" | comm -23 "$BATS_TEST_TMPDIR/released" -) ]]
}

@test "a program built against the release's header runs, and nothing past its structs is touched" {
  cc ${SANITIZE:+"$SANITIZE"} "$BATS_TEST_DIRNAME/released/program.c" -L"$BUILD" -lrdmapmd -o "$BATS_TEST_TMPDIR/program"
  LD_LIBRARY_PATH=$BUILD timeout 60 "$BATS_TEST_TMPDIR/program"
}
