#!/bin/bash
# Linux's driver and ours on InfiniBand models, with opensm on Linux's side of each cable.
# usage: guest -w WITH_MODELS -c CARD... infiniband.sh BUILD mthca|mlx4 PART... | conformance [GTEST-FILTER]
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
build=$1 driver=$2 card=0000:00:04.0
run=$build/app/rdmapmd-run/rdmapmd-run testrdma=(taskset -c '0,1' "$build/app/testrdma/testrdma")
export RDMAPMD_DEVICE=$card,qps=256,wait=100
modules=(ib_mthca)
[[ $driver == mthca ]] || modules=(mlx4_ib mlx4_core)

device_in() { ls "/sys/bus/pci/devices/0000:00:0$1.0/infiniband"; }
port_in() { echo "/sys/class/infiniband/$(device_in "$1")/ports/1"; }

# DEVICE in a command is replaced with that stack's device. `linux` is our peer, and `first` and `second` are cabled to
# each other.
ours() { timeout 120 "$run" "${@/DEVICE/rdmapmd0}"; }
in_slot() { local device; device=$(device_in "$1"); shift; timeout 120 "${@/DEVICE/$device}"; }
linux() { in_slot 5 "$@"; }
first() { in_slot 6 "$@"; }
second() { in_slot 7 "$@"; }

pingpongs=('ibv_'{rc,uc,ud}'_pingpong -d DEVICE -n 20 -s 1000 -e' 'ibv_srq_pingpong -d DEVICE -n 50 -q 4 -s 3000 -e')

# Starts opensm. It sweeps every second, since no switch tells it that a port has come up.
# usage: start_manager SLOT
start_manager() {
  local guid
  guid=0x$(cut -d : -f 5- "$(port_in "$1")/gids/0" | tr -d :)
  mkdir -p "/run/opensm$1"
  OSM_CACHE_DIR=/run/opensm$1 opensm -g "$guid" -s 1 -t 1000 --retries 1 -f "/run/opensm$1/log" >/dev/null &
  manager=$!
}

stop_manager() { kill "$manager" && wait "$manager"; }

becomes_active() {
  for _ in {1..300}; do
    grep -q ACTIVE "$(port_in "$1")/state" && return
    sleep 0.2
  done
  false
}

drives_all_others() {
  local traces=("$TRACES"/trace.*) devices=(/sys/class/infiniband/*)
  ((${#devices[@]} == ${#traces[@]} - 1))
}

part_linux() {
  check "Linux drives every card but ours" drives_all_others
  start_manager 7
  check "opensm brings up a port of Linux's" becomes_active 6
  for program in "${pingpongs[@]}"; do
    check "Linux alone runs ${program%% *}" between first second "$program" "$program localhost"
  done
  stop_manager
}

rebind() { for step in unbind bind; do echo "0000:00:0$1.0" >"/sys/bus/pci/drivers/${modules[-1]}/$step" || return; done; }

# Linux sends its first query to the SA a second after the port is active. The guest caches the host's files,
# so it must forget the trace after each look.
awaits_sa_query() {
  local found=0 tries
  for ((tries = 0; tries < 60 && found == 0; ++tries)); do
    sleep 1
    found=$(grep -c '^WQE qp1' "$TRACES/trace.6")
    echo 3 >/proc/sys/vm/drop_caches
  done
}

# This part must run first, since a trace keeps all that its card was given.
part_traces() {
  local reasons=("$(dirname "$0")/$driver"-{,infiniband-}differences.txt)
  [[ $driver == mlx4 ]] || unset 'reasons[1]'
  start_manager 7
  becomes_active 6
  check 'every object and request on Linux' first "$build/tests/lab/exercise" DEVICE 0
  awaits_sa_query
  check "Linux's driver lets go of a card, and takes it again" rebind 6
  stop_manager
  start_manager 5
  check 'every object and request on ours' ours "$build/tests/lab/exercise" DEVICE 0
  stop_manager
  cat "${reasons[@]}" >/run/reasons
  check "both drivers tell the card the same, or there is a reason" "$build/tests/lab/compare_traces" /run/reasons "$TRACES"/trace.{4,6}
}

says_that_it_has_no_manager() {
  ! "${testrdma[@]}" --in-memory -- --device $card,qps=256,wait=1 2>/run/errors && grep 'no subnet manager.*run opensm' /run/errors
}

# Queries our SMA and PMA with Linux's tools while our program sleeps, and then runs COMMAND as its peer.
# usage: asks_first COMMAND...
asks_first() {
  local lid status=0 from=(-C "$(device_in 5)" -t 3000)
  lid=$(smpquery "${from[@]}" -D portinfo 0,1 | sed -n 's/^Lid:\.*//p')
  smpquery "${from[@]}" portinfo "$lid" | grep 'LinkState.*Active' || status=1
  perfquery "${from[@]}" "$lid" 1 | grep 'PortXmitPkts:\.*[1-9]' || status=1
  linux "$@" && ((status == 0))
}

# Linux accepts a connection request only for an IPoIB address.
connects_to_linux() {
  local interface server
  modprobe -a ib_ipoib rdma_ucm
  interface=$(ls /sys/bus/pci/devices/0000:00:05.0/net)
  ip address add fe80::5/64 dev "$interface" nodad && ip link set "$interface" up || return
  timeout 120 rdma_server -s :: &
  server=$!
  until rdma resource show cm_id | grep -q LISTEN; do kill -0 $server || return; sleep 0.2; done
  ours "$build/tests/lab/path_client" fe80::5 "$(<"$(port_in 5)/gids/0")" "$(<"$(port_in 5)/lid")" && wait $server
}

part_wire() {
  check 'with no subnet manager, testrdma says why it cannot run' says_that_it_has_no_manager
  start_manager 5
  for program in "${pingpongs[@]}" 'ib_'{write,read,atomic}'_bw -d DEVICE -F -n 20 -u 18'; do
    check "${program%% *} between ours and Linux" between ours linux "$program" "$program localhost"
  done
  check "our connection manager reaches Linux's rdma_server along a given path" connects_to_linux
  check 'our port answers smpquery and perfquery' between ours asks_first "${pingpongs[0]}" "${pingpongs[0]} localhost"
  check 'testrdma streams' "${testrdma[@]}" --in-memory -- --device "$RDMAPMD_DEVICE" --seconds 1 --qps 4 --mempool --verify --timeout 18
  check 'testrdma connects by the CM, and reads' \
    "${testrdma[@]}" --in-memory -- --device "$RDMAPMD_DEVICE" --iterations 50 --cm --mode read --verify --timeout 18
  stop_manager
}

unloads_quietly() { modprobe -r "${modules[@]}" && ! dmesg | grep -E "WARNING|BUG|$driver.*([Ff]ail|[Cc]ouldn|timed out|returned)"; }

if [[ $3 == conformance ]]; then
  give_to_vfio $card 0000:00:05.0
  check_gtest vfio "$build/tests/lab/vfio_conformance_test" -l 0-1 --in-memory "--gtest_filter=${4:-*}-*.TenThousand*"
else
  give_to_vfio $card
  modprobe -a "${modules[@]}" ib_uverbs ib_umad ib_cm
  for part in "${@:3}"; do "part_$part"; done
  check "Linux's driver unloads, and never warned" unloads_quietly
fi
check 'the IOMMU was on and saw no fault' no_dma_faults
