#!/usr/bin/env bats
# The RAM disk and its load generator, on veth ports in a network namespace, and telemetry of the running target.
# shellcheck disable=SC2030,SC2031  # each test has its own children

bats_require_minimum_version 1.5.0

eal=(--no-pci --no-huge -m 512 --log-level '*:error')

setup_file() {
  ip link add near type veth peer name front
  ip link add back type veth peer name far
  for link in near front back far; do ip link set $link up; done
}

setup() {
  PATH=$BUILD/app/examples:$PATH
  cd "$BATS_TEST_TMPDIR" || return
  export RUNTIME_DIRECTORY=$PWD
  children=()
}

teardown() {
  kill "${children[@]}" 2>/dev/null || true
  wait "${children[@]}" || true
}

port() { echo "--vdev=net_af_packet_$1,iface=$1,qpairs=$2,framecnt=2048"; }

# usage: start_target LCORES DEVARGS
start_target() {
  : >target.log
  ramdisk_target "${eal[@]}" --file-prefix target --lcores "(0-$(($1 - 1)))@(0-1)" "$(port front "$1")" "$(port back "$1")" \
    -- "$2" 2048 >target.log 3>&- &
  target=$! children+=($!)
  until grep -q serving target.log; do kill -0 $target; sleep 0.05; done
}

own_port() { start_target "$1" "roce,port=0,owner=app,groups=$1,ip=192.0.2.20/24,ip6=2001:db8::20/64"; }

stop_target() {
  kill $target
  wait $target
  cat target.log
}

# usage: load HOST-NUMBER TARGET-IP RANDOM-COMMANDS
load() {
  exec timeout 120 ramdisk_load "${eal[@]}" --no-shconf --no-telemetry --lcores '(0-1)@(0-1)' "$(port near 2)" \
    -- "roce,port=0,groups=2,ip=192.0.2.$1/24,ip6=2001:db8::$1/64" "${@:2}"
}

ask() { echo "$1" | dpdk-telemetry.py -f target | jq -en --arg command "${1%%,*}" "input | select(has(\$command))[\$command] | $2"; }

await_qps() {
  for _ in {1..200}; do ask /rdma/info,0 ".qps == $1" && return; sleep 0.05; done
  false
}

@test "four lcores serve checked blocks through the application's port" {
  own_port 4
  run -0 load 21 192.0.2.20 3201
  [[ $output =~ ^3457\ commands,\ 3457\ keys\ invalidated,\ ([0-9]+)\ blocks ]]
  ((BASH_REMATCH[1] > 2048))
  await_qps 0
  ask /rdma/xstats,0 '.rx_handed_over > 0 and .rx_drop_icrc == 0'
  stop_target
  [[ $(grep -cE '^lcore .: 1 connections, 8[56][0-9] commands, [1-9][0-9]* refills, 1 drained' target.log) == 4 ]]
}

@test "the target forwards other traffic both ways" {
  unshare --net sleep 100 3>&- &
  children+=($!)
  until [[ $(readlink /proc/$!/ns/net) != $(readlink /proc/self/ns/net) ]]; do sleep 0.01; done
  ip link set far netns $!
  beyond=(nsenter --net="/proc/$!/ns/net")
  "${beyond[@]}" ip address add 198.51.100.2/24 dev far
  "${beyond[@]}" ip link set far up
  ip address add 198.51.100.1/24 dev near
  own_port 2
  for _ in {1..200}; do
    echo >/dev/udp/198.51.100.2/9
    ip neigh show 198.51.100.2 | grep lladdr && break
    sleep 0.05
  done
  ip neigh show 198.51.100.2 | grep -q lladdr
  "${beyond[@]}" ip link set far netns $$
  run -0 load 21 2001:db8::20 0
  stop_target
  grep -E '[1-9][0-9]* frames forwarded, [0-9]+ dropped' target.log
}

@test "only the device string differs for a port that the driver owns, and for shared memory" {
  start_target 2 roce,port=0,groups=2,ip=192.0.2.20/24
  run -0 load 21 192.0.2.20 320
  stop_target
  start_target 2 "shm,name=ramdisk$$"
  timeout 120 ramdisk_load "${eal[@]}" --no-shconf --no-telemetry -l 0 -- "shm,name=ramdisk$$" 127.0.0.1 3200
}

@test "blocks that another host overwrites are found to be wrong" {
  start_target 2 "shm,name=ramdisk$$"
  host=(timeout 120 ramdisk_load "${eal[@]}" --no-shconf --no-telemetry -l 0 -- "shm,name=ramdisk$$" 127.0.0.1 4000000000)
  "${host[@]}" 2>first.log 3>&- &
  children+=($!)
  "${host[@]}" 2>second.log 3>&- &
  children+=($!)
  for _ in {1..600}; do grep 'is wrong at byte' first.log second.log && return; sleep 0.05; done
  false
}

@test "telemetry describes the device, its QPs and its SRQs while they work" {
  own_port 2
  load 21 192.0.2.20 4000000000 3>&- &
  children+=($!)
  await_qps 4
  ask /rdma/list '. == [0]'
  ask /rdma/info,0 '.driver == "roce" and .groups == 2 and .gid == "::ffff:192.0.2.20" and (.devargs | contains("owner=app"))'
  ask /rdma/xstats,0 '.rx_frames > 0'
  ask /rdma/qp,0 '.total == 4 and .silent_groups == 0 and (.list | length) == 4'
  number=$(ask /rdma/qp,0 '.list[3]')
  ask "/rdma/qp,0,$number" ".number == $number and .group == 1 and .type == \"rc\" and .state == \"rts\" and .peer_gid == \"::ffff:192.0.2.21\""
  ask /rdma/srq,0 '.list == [0, 1]'
  ask /rdma/srq,0,1 '.qps == 2 and .max_wr == 512 and .posted > 0 and .group == 1'
  for wrong in /rdma/info /rdma/info,1 /rdma/xstats,x /rdma/qp,0,1 /rdma/srq,0,2 '/rdma/srq,0,'; do ask $wrong '. == null'; done
}
