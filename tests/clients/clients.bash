# shellcheck shell=bash disable=SC2154  # Bats' run sets $status and $output
# Helpers for the tests of unmodified programs. The tests run an installed copy of rdmapmd, as a user who is not root.
bats_require_minimum_version 1.5.0

install_product() {
  # The directory is not under Bats' own, which only its owner can enter.
  SCRATCH=$(mktemp -d)
  chmod 777 "$SCRATCH"
  meson install -C "$BUILD" --no-rebuild --quiet --destdir "$SCRATCH/installed"
  PATH=$(dirname "$(find "$SCRATCH" -name rdmapmd-run)"):$PATH
  export SCRATCH PATH
}
setup_file() { install_product; }
teardown_file() { rm -rf "$SCRATCH"; }

setup() {
  as_user=(setpriv --inh-caps=-all --ambient-caps=-all)
  ((EUID != 0)) || as_user+=(--reuid=65534 --regid=65534 --clear-groups)
  # EAL would otherwise leave /tmp/dpdk, in which no other user can then make its directory.
  as_user+=(env HOME="$SCRATCH" RUNTIME_DIRECTORY="$SCRATCH" LD_PRELOAD="$PRELOAD" ASAN_OPTIONS=detect_leaks=0)
  cd "$SCRATCH" || return
}
teardown() {
  local process
  for process in ${server:-} ${helper:-}; do kill -KILL "$process"; done
}

on_facade() { timeout -s KILL 120 "${as_user[@]}" rdmapmd-run "$@"; }

# The server is ready once it listens on a TCP or CM port, or has joined a multicast group, and is asleep.
server_is_ready() {
  [[ $(ss -Hltn) || $(ss -Hxa) =~ rdmapmd/.*/bindings/ ]] && [[ $(ps -o state= -p "$server") == S ]]
}

# Starts a server on the facade, and waits until it is ready.
# usage: start_server COMMAND...
start_server() {
  "${as_user[@]}" rdmapmd-run "$@" >"$BATS_TEST_TMPDIR/server" 2>&1 3>&- &
  server=$!
  local deadline=$((SECONDS + 60))
  until server_is_ready; do
    kill -0 "$server" || { cat "$BATS_TEST_TMPDIR/server" && false; }
    ((SECONDS < deadline))
    sleep 0.02
  done
}

# Runs a client, and waits for the server to exit. Both must succeed. Their output is left in $output and
# $server_output.
# usage: run_client COMMAND...
run_client() {
  run on_facade "$@"
  echo "$* (status $status): $(tail -n 12 <<<"$output")"
  ((status == 0))
  timeout 120 tail --pid="$server" -s 0.02 -f /dev/null
  server_output=$(<"$BATS_TEST_TMPDIR/server")
  echo "its server: $(tail -n 4 <<<"$server_output")"
  local ended=$server
  server=''
  wait "$ended"
}

# Runs a program as the server, and again with a host name added as its client.
run_pair() {
  start_server "$@"
  run_client "$@" localhost
}
