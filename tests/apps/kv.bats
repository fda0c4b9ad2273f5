#!/usr/bin/env bats
# The key-value example, built from the installed files, on each driver. It runs in a network namespace.
# shellcheck disable=SC2030,SC2031  # each test has its own children

bats_require_minimum_version 1.5.0

eal=(--no-pci --no-huge -m 128 --lcores '0@(0-1)' --log-level 'lib.*:error')

setup_file() {
  "$BATS_TEST_DIRNAME/build-kv" "$BUILD" "$BATS_FILE_TMPDIR"
  ip link add near type veth peer name far
  for link in near far; do ip link set $link up; done
}

setup() {
  PATH=$BATS_FILE_TMPDIR:$PATH
  cd "$BATS_TEST_TMPDIR" || return
  # The server exits without freeing its table.
  export RUNTIME_DIRECTORY=$PWD ASAN_OPTIONS=detect_leaks=0
  children=()
  local long
  long=$(printf '%04000d' 7)
  printf '%s\n' 'get a' 'set a two words' "set b $long" 'get a' 'get b' 'set a' 'get a' 'del a' 'del a' >commands
  printf '%s\n' 'not found' ok ok 'two words' "$long" ok '' ok 'not found' >expected
  for i in {1..40}; do echo "set key$i $i"$'\n'"get key$i" >>commands && echo ok$'\n'"$i" >>expected; done
}

teardown() {
  kill -KILL "${children[@]}" 2>/dev/null || true
  cat ./*.log || true
}

# usage: await TEXT FILE
await() {
  local deadline=$((SECONDS + 60))
  until grep -qs "$1" "$2"; do ((SECONDS < deadline)) && sleep 0.02 || return; done
}

# usage: start_server DEVARGS [EAL-OPTION...]
start_server() {
  kv_server "${eal[@]}" --file-prefix server "${@:2}" -- "$1" >server.log 2>&1 3>&- &
  server=$! children+=($!)
  await serving server.log
}

stop_server() { kill "$server" && wait "$server"; }

# usage: client DEVARGS SERVER-IP [EAL-OPTION...]
client() { exec kv_client "${eal[@]}" --no-shconf --no-telemetry "${@:3}" -- "$1" "$2"; }

# usage: answers DEVARGS SERVER-IP [EAL-OPTION...]
answers() {
  (client "$@" <commands) | diff - expected
  await '^0 clients' server.log
  stop_server
}

start_on_port() { start_server roce,port=0,ip=192.0.2.1/24,ip6=2001:db8::1/64 --vdev net_af_packet0,iface=near "$@"; }
far=(--vdev 'net_af_packet0,iface=far')

# Starts a client that has had one answer, and waits for more commands.
start_idle_client() {
  mkfifo typed
  exec 5<>typed
  client roce,port=0,ip=192.0.2.2/24 192.0.2.1 "${far[@]}" <typed >client.log 2>&1 3>&- &
  idle=$! children+=($!)
  echo 'set a 1' >&5
  await '^ok' client.log
}

ask() { echo "$1" | dpdk-telemetry.py -f server | jq -en --arg command "${1%%,*}" "input | select(has(\$command))[\$command] | $2"; }

@test "the static client needs neither rdmapmd's shared library nor DPDK's" {
  ldd "$BATS_FILE_TMPDIR/kv_server" | grep librdmapmd
  run -1 grep -E 'librdmapmd|librte_' <(ldd "$BATS_FILE_TMPDIR/kv_client")
}

@test "it answers in shared memory" {
  start_server "shm,name=kv$$"
  answers "shm,name=kv$$" 127.0.0.1
}

@test "it answers on a DPDK port, over IPv6" {
  start_on_port
  answers roce,port=0,ip6=2001:db8::2/64 2001:db8::1 "${far[@]}"
}

@test "it answers over UDP sockets" {
  ip address add 198.51.100.1/24 dev lo
  ip address add 198.51.100.2/24 dev lo
  start_server udp,ip=198.51.100.1
  answers udp,ip=198.51.100.2 198.51.100.1
}

@test "it answers on the model of each card" {
  for card in mlx4 mlx4_ib mlx5 mthca cxgb4; do
    timeout 120 "$BUILD/tests/apps/kv_on_models" $card <commands >$card.log
    grep -vE '^serving| clients$' $card.log | diff - expected
  done
}

@test "an idle server sleeps, keeps a client that lives, and drops one that is killed" {
  start_on_port --trace 'rdmapmd.*' --trace-dir traces
  start_idle_client
  ticks() { awk '{ print $14 + $15 }' "/proc/$server/stat"; }
  local before
  before=$(ticks)
  sleep 3
  (($(ticks) - before < 150))
  echo 'get a' >&5
  await '^1$' client.log

  ask /rdma/cm,0 '.total == 2'
  ask "/rdma/cm,0,$(ask /rdma/cm,0 '.list | max')" '.state == "is connected" and (.peer | startswith("192.0.2.2 port"))'
  ask /rdma/neighbours,0 '.total == 1 and (.list[0] | test("^192.0.2.2 .*([0-9a-f]{2}:){5}"))'
  kill -KILL "$idle"
  await '^0 clients' server.log
  grep 'rdmapmd.qp: QP .* has failed at its keepalive with PSN' server.log
  stop_server
  grep -aq rdmapmd_cm_accept traces/*/channel*
  for name in call error qp.failure cm.event; do grep -qF "rdmapmd.$name" traces/*/metadata; done
}

@test "an idle client learns that its server is killed" {
  start_on_port
  start_idle_client
  kill -KILL "$server"
  await 'DISCONNECTED. its keepalive' client.log
}

@test "a request from outside the server's prefix is counted and logged, and so is the silence at the client" {
  start_on_port
  client roce,port=0,ip=192.0.3.2/16 192.0.2.1 "${far[@]}" </dev/null >client.log 2>&1 3>&- &
  children+=($!)
  await 'a connection request from 192.0.3.2 for port 7379 is dropped' server.log
  ask /rdma/xstats,0 '.cm_drop_no_route > 0'
  await '192.0.2.1 has not answered a connection request' client.log
}

@test "the manual's recipe for two namespaces runs" {
  # shellcheck disable=SC2016
  sed -n '/^```sh$/,/^```$/{/```/!p}' "$BATS_TEST_DIRNAME/../../doc/troubleshooting.md" >recipe
  PATH=$BUILD/app/testrdma:$PATH run -0 timeout 120 bash recipe
  [[ $(grep -c '^errors  *0' <<<"$output") == 2 ]]
}

@test "a neighbour that does not answer ARP is logged" {
  client roce,port=0,ip=192.0.2.2/24 192.0.2.9 "${far[@]}" </dev/null >client.log 2>&1 3>&- &
  children+=($!)
  await 'cannot reach 192.0.2.9: .*ARP' client.log
}
