#!/usr/bin/env bats
# Each way to get rdmapmd. They start from the latest commit, as a user's clone does.

setup() {
  git clone -q "file://$(git -C "$BATS_TEST_DIRNAME" rev-parse --show-toplevel)" "$BATS_TEST_TMPDIR/rdmapmd"
  cd "$BATS_TEST_TMPDIR/rdmapmd" || return
  isolated=$BATS_TEST_DIRNAME/../clients/isolated
  # The cache has the objects of the other tests' build. A test that changes HOME would not find it.
  CCACHE_DIR=$(ccache --get-config cache_dir)
  export CCACHE_DIR CCACHE_BASEDIR=$PWD
}

@test "readme: its commands run as written, and what they install works without the clone" {
  export HOME=$BATS_TEST_TMPDIR/home
  # Left out are the fenced block, which is a picture, ./dev test, which is already running, and the commands for two
  # hosts, which udp.bats runs.
  # shellcheck disable=SC2016
  sed -n '/^```/,/^```/!s/^    //p' README.md | grep -v -e '^./dev test' -e '--device udp' >../commands
  grep -c '' ../commands
  "$isolated" timeout 1200 bash -ex ../commands 3>&-
  cd ..
  rm -rf rdmapmd
  PATH=$HOME/.local/bin:$PATH PKG_CONFIG_PATH=$(dirname "$(find "$HOME" -name rdmapmd.pc)") \
    "$isolated" "$BATS_TEST_DIRNAME/use-it" 3>&-
}

@test "subproject: a program in C builds and runs with it" {
  mkdir -p ../user/subprojects
  cp app/examples/xrc_fan_out.c ../user
  cd ../user
  mv ../rdmapmd subprojects
  cat >meson.build <<<"project('user', 'c')
executable('fan', 'xrc_fan_out.c', dependencies: dependency('rdmapmd'))"
  meson setup build --buildtype plain --force-fallback-for rdmapmd
  ninja -C build
  "$isolated" build/fan | grep 'message 2'
}

@test "debian: the packages install on a clean Debian, and leave its libibverbs alone" {
  # The short run replaces Debian's compiler flags by those of the cached objects.
  [[ -z ${RDMAPMD_SHORT:-} ]] || export CFLAGS='' CXXFLAGS='' CPPFLAGS='' MESON_OPTIONS="${MESON_OPTIONS:-} --buildtype=custom"
  ./dev package
  local package
  for package in build/packages/*.deb; do dpkg-deb --contents "$package"; done | grep -E 'lib(ibverbs|rdmacm)' >../facade
  [[ $(grep -c /rdmapmd/lib ../facade) == 2 && $(grep -c '' ../facade) == 2 ]]
  [[ -z ${RDMAPMD_SHORT:-} ]] || skip "the short run builds the packages, and makes no clean system"
  ((EUID == 0)) || skip "making a clean system needs root"
  "$BATS_TEST_DIRNAME/on-a-clean-system" "$PWD"/build/packages/*.deb 3>&-
}
