# shellcheck shell=bash disable=SC2154  # Bats' run sets $status and $output
# What the tests of unmodified programs share. They use an installed copy, as a user who is not root.
bats_require_minimum_version 1.5.0

setup_file() {
  # Not under Bats' own directory, which only its owner can enter.
  SCRATCH=$(mktemp -d)
  chmod 777 "$SCRATCH"
  meson install -C "$BUILD" --no-rebuild --quiet --destdir "$SCRATCH/installed"
  PATH=$(dirname "$(find "$SCRATCH" -name rdmapmd-run)"):$PATH
  export SCRATCH PATH
}
teardown_file() { rm -rf "$SCRATCH"; }

setup() {
  as_user=(setpriv --inh-caps=-all --ambient-caps=-all)
  ((EUID != 0)) || as_user+=(--reuid=65534 --regid=65534 --clear-groups)
  as_user+=(env HOME="$SCRATCH" LD_PRELOAD="$PRELOAD" ASAN_OPTIONS=detect_leaks=0)
  cd "$SCRATCH" || return
}
teardown() {
  local process
  for process in ${server:-} ${helper:-}; do kill -KILL "$process"; done
}

on_facade() { timeout -s KILL 120 "${as_user[@]}" rdmapmd-run "$@"; }

# It has a port, or a multicast group, and has gone to sleep.
is_waiting() {
  [[ $(ss -Hltn) || $(ss -Hxa) =~ rdmapmd/.*/(cm|group)/ ]] && [[ $(ps -o state= -p "$server") == S ]]
}

# usage: serve COMMAND...
serve() {
  "${as_user[@]}" rdmapmd-run "$@" >"$BATS_TEST_TMPDIR/server" 2>&1 3>&- &
  server=$!
  local deadline=$((SECONDS + 60))
  until is_waiting; do
    kill -0 "$server"
    ((SECONDS < deadline))
    sleep 0.02
  done
}

# Both ends must succeed. What they print is then in $output and $server_output.
# usage: call COMMAND...
call() {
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

# For programs whose client is their server with a host name added.
pair() {
  serve "$@"
  call "$@" localhost
}
