#!/bin/bash
# Our mlx5 driver against Linux's, against Soft-RoCE and against itself, on models.
# usage: guest -n virtio -w WITH_MODELS -c connectx6-dx-vf -c connectx6-dx-vf [-c connectx4-lx -c connectx4-lx] \
#          mlx5-native.sh BUILD PART...
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
build=$1 our_vf=0000:00:04.0 linux_vf=0000:00:05.0 our_pf=0000:00:06.0 linux_pf=0000:00:07.0
run=$build/app/rdmapmd-run/rdmapmd-run testrdma=(taskset -c '0,1' "$build/app/testrdma/testrdma")
peers=(vf) our_cards=("$our_vf")
[[ ! -e /sys/bus/pci/devices/$our_pf ]] || peers+=(pf) our_cards+=("$our_pf")

name_of() { basename "/sys/bus/pci/devices/$1/$2"/*; }

# Each peer has a subnet, in which Linux is 1 and we are 2. GID 3 of Linux's mlx5 is RoCE v2 on IPv4.
# usage: use_peer vf|pf|rxe
use_peer() {
  case $1 in
    vf) subnet=198.51.100 peer_card=$linux_vf gid=3 card=$our_vf ;;
    pf) subnet=203.0.113 peer_card=$linux_pf gid=3 card=$our_pf ;;
    rxe) subnet=192.0.2 peer_card='' gid=1 card=$our_vf ;;
  esac
  device=${peer_card:+$(name_of "$peer_card" infiniband)} device=${device:-rxe0}
  export RDMAPMD_DEVICE=$card,ip=$subnet.2/24,qps=256
}

# DEVICE and GID in a command are replaced with that stack's device and GID index.
ours() { set -- "${@/DEVICE/rdmapmd0}"; timeout 120 "$run" --device "$RDMAPMD_DEVICE" "${@/GID/0}"; }
linux() { set -- "${@/DEVICE/$device}"; timeout 120 "${@/GID/$gid}"; }

xsrq='ibv_xsrq_pingpong -d DEVICE -g GID -n 20 -s 3000 -e'
programs=(
  'ibv_'{rc,uc,ud}'_pingpong -d DEVICE -g GID -n 20 -s 1000 -e'
  'ibv_srq_pingpong -d DEVICE -g GID -n 50 -q 4 -s 3000 -e'
  # perftest takes its peer's limit of reads for its own, and Soft-RoCE's is larger than the card's.
  'ib_'{write_bw,'read_bw -o 16','atomic_bw -o 16'}' -d DEVICE -x GID -F -n 20 -u 18'
)
rping() { between "$1" "$2" "rping -s -V -C 5 -S 3000 -a $subnet.$3" "rping -c -V -C 5 -S 3000 -a $subnet.$3"; }

start_linux() {
  sysctl -qw net.ipv4.conf.all.arp_ignore=1
  modprobe -a mlx5_core mlx5_ib ib_uverbs || return
  for peer in "${peers[@]}"; do
    use_peer "$peer"
    ip link set "$(name_of "$peer_card" net)" up && ip address add "$subnet.1/24" dev "$(name_of "$peer_card" net)" || return
  done
  for _ in {1..150}; do (($(rdma link | grep -c ACTIVE) > ${#peers[@]})) && return; sleep 0.2; done
  false
}

unloads_quietly() {
  modprobe -r mlx5_ib mlx5_core && ! dmesg | grep -E 'WARNING|BUG|mlx5.*([Ff]ail|[Cc]ouldn|[Ee]rr|timeout|timed out)'
}

streams_from_linux() {
  timeout 120 "${testrdma[@]}" --in-memory -- --device "$RDMAPMD_DEVICE" --server --json --patience 100 &
  until [[ $(ss -Hltn) ]]; do kill -0 $! || return; sleep 0.2; done
  linux "$build/tests/lab/testrdma_peer" "$subnet.2" && wait $!
}

# This part must run first, since a trace keeps all that its card was given.
part_traces() {
  local traces=("$TRACES"/trace.*)
  for peer in "${peers[@]}"; do
    use_peer "$peer"
    for stack in linux ours; do check "$peer: every object and request on $stack" $stack "$build/tests/lab/exercise" DEVICE GID; done
    check "$peer: rping with Linux as the server" rping linux ours 1
    check "$peer: rping with Linux as the client" rping ours linux 2
  done
  check "Linux's driver unloads" unloads_quietly
  check "both drivers tell the card the same, or there is a reason" \
    "$build/tests/lab/compare_traces" "$(dirname "$0")/mlx5-differences.txt" "${traces[@]}"
  check "Linux's driver loads again" start_linux
}

part_srq() {
  use_peer vf
  check "testrdma takes 16 of Linux's connections into one SRQ" streams_from_linux
  check 'ibv_xsrq_pingpong from ours to Linux' between linux ours "$xsrq" "$xsrq localhost"
  check 'ibv_xsrq_pingpong from Linux to ours' between ours linux "$xsrq" "$xsrq localhost"
}

part_wire() {
  for peer in "${peers[@]}" rxe; do
    use_peer "$peer"
    for program in "${programs[@]}"; do
      check "$peer: ${program%% *} from ours to Linux" between linux ours "$program" "$program localhost"
      [[ $program != ib_* ]] || check "$peer: ${program%% *} from Linux to ours" between ours linux "$program" "$program localhost"
    done
  done
  check "rxe: rping with Linux as the server" rping linux ours 1
  check "rxe: udaddy answers Linux" between ours linux udaddy "udaddy -s $subnet.2"
}

offers_both_ways() {
  "${testrdma[@]}" --list | tee /run/list
  grep -q "ready: --device $our_vf" /run/list && grep -A 6 "^$linux_vf" /run/list | grep -q "ready: --device roce,port=$linux_vf"
}

part_tools() {
  check 'testrdma lists the cards' offers_both_ways
  for card in "${our_cards[@]}"; do check "testrdma streams on $card, also after kill -9" opens_after_kill "$build" "$card"; done
  check 'the selftest passes' selftest "$build" $our_vf,ip=192.0.2.2/24 --patience 30
}

part_conformance() {
  check 'the RAM disk serves checked blocks from two poll groups' ramdisk "$build" $our_vf $linux_vf
  check_gtest vfio "$build/tests/lab/vfio_conformance_test" -l 0-1 --in-memory
}

reliability() { check_gtest vfio "$build/tests/lab/vfio_reliability_test" -l 0-1 --in-memory "--gtest_filter=$1"; }
part_walks() { reliability 'RandomWalks.*'; }
part_faults() { reliability 'AllocationFailures.*:CorruptCqes.*'; }

if [[ $2 =~ conformance|walks|faults ]]; then
  give_to_vfio $our_vf $linux_vf
  "part_$2"
else
  give_to_vfio "${our_cards[@]}"
  start_rxe
  check "Linux's driver loads" start_linux
  for part in "${@:2}"; do "part_$part"; done
  check "Linux's driver unloads, and never warned" unloads_quietly
fi
check 'the IOMMU was on and saw no fault' no_dma_faults
