#!/usr/bin/env bats
# rdma-core's test suite, as Debian's python3-pyverbs ships it.
# shellcheck source=tests/clients/clients.bash
source "$BATS_TEST_DIRNAME/clients.bash"

# Leaves the names of the tests that passed in the file `passed`.
run_suite() {
  run on_facade /usr/bin/python3 tests/run_tests.py --dev rdmapmd0 -v
  # The messages of child processes and unittest's summary say what failed. The last lines show a crash or a hang.
  ((status == 0)) || { sed -n '/Player/p; /^=====/,$p' <<<"$output" && tail -n 5 <<<"$output" && false; }
  awk '/^test.* \(tests\./ { name = substr($2, 8, length($2) - 8) } /(\.\.\. |^)ok$/ { print name }' <<<"$output" |
    LC_ALL=C sort >passed
  echo "# $(wc -l <passed) passed" >&3
}

unpack() {
  rm -rf tests
  cp -r /usr/share/doc/rdma-core/tests .
  gunzip tests/*.gz
}

@test "pyverbs: nothing fails, and every test that passes on Linux 6.12's Soft-RoCE passes" {
  unpack
  run_suite
  run -0 env LC_ALL=C comm -13 passed "$BATS_TEST_DIRNAME/passed-by-rxe.txt"
  [[ -z $output ]]
  # The suite has grown between Debian 12's rdma-core 44 and Debian 13's 56.
  local least=126
  if pkg-config --atleast-version 1.14.56 libibverbs; then least=137; fi
  (($(grep -c xrc passed) == 6 && $(grep -c '^test_rdmacm' passed) == 10 && $(wc -l <passed) >= least))
}
