#!/bin/bash
# Linux's cxgb4 and iw_cxgb4 drivers and ours, on models of the Terminator 6.
# usage: guest -w WITH_MODELS -c t6-memfree -c t6-initialised -c t6-memfree cxgb4.sh BUILD PART...
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
build=$1 card=0000:00:04.0 second_card=0000:00:05.0
export RDMAPMD_DEVICE=$card,ip=192.0.2.2/24

ours() { timeout 120 "$build/app/rdmapmd-run/rdmapmd-run" "$@"; }
linux() { timeout 120 "$@"; }

# On the card that was initialised Linux is 198.51.100.1, and on the cold one 192.0.2.1.
start_linux() {
  sysctl -qw net.ipv4.conf.all.arp_ignore=1
  # Behind an IOMMU, Linux merges the pieces of host memory (HMA) that it gives the card, and so tells the card of only
  # a quarter.
  echo identity >/sys/bus/pci/devices/0000:00:06.0/iommu_group/type
  modprobe -a cxgb4 iw_cxgb4 rdma_ucm
  ip address add 198.51.100.1/24 dev eth0 && ip link set eth0 up
  ip address add 192.0.2.1/24 dev eth1 && ip link set eth1 up
  for _ in {1..150}; do [[ $(rdma link | grep -c ACTIVE) == 2 ]] && return; sleep 0.2; done
  false
}

programs=('ib_'{send,write,read}'_bw -R -F -n 20 -s 8000' 'ib_send_bw -R -F -n 20 -s 8000 --use-srq')
rping() { between "$1" "$2" "rping -s -V -C 5 -S 3000 -a $3" "rping -c -V -C 5 -S 3000 -a $3"; }

part_wire() {
  check 'rping with Linux as the server' rping linux ours 192.0.2.1
  check 'rping with Linux as the client' rping ours linux 192.0.2.2
  check "${programs[2]} from ours to Linux" between linux ours "${programs[2]}" "${programs[2]} 192.0.2.1"
  check "${programs[3]} from ours to Linux" between linux ours "${programs[3]}" "${programs[3]} 192.0.2.1"
  check "${programs[3]} from Linux to ours" between ours linux "${programs[3]}" "${programs[3]} 192.0.2.2"
}

part_traces() {
  check "both drivers tell the card the same, or there is a reason" \
    "$build/tests/lab/compare_traces" "$(dirname "$0")/cxgb4-differences.txt" "$TRACES"/trace.{4,6}
}

part_linux() {
  check 'Linux alone runs rping on a card that was initialised' rping linux linux 198.51.100.1
  for program in "${programs[@]}"; do
    check "Linux alone runs $program" between linux linux "$program" "$program 192.0.2.1"
  done
}

testrdma() { timeout 120 taskset -c 0,1 "$build/app/testrdma/testrdma" --in-memory -- --device "$RDMAPMD_DEVICE" "$@"; }

streams_from_linux() {
  testrdma --server --json --patience 100 & # the peer sends no heartbeat
  until [[ $(ss -Hltn) ]]; do kill -0 $! || return; sleep 0.2; done
  linux "$build/tests/lab/testrdma_peer" 192.0.2.2 && wait $!
}

part_tools() {
  check "testrdma takes 16 of Linux's connections into one SRQ" streams_from_linux
  check 'testrdma streams checked messages on one card' testrdma --seconds 1 --qps 16 --size 3000 --srq-size 256 --verify
  check 'testrdma streams both ways, on credits' testrdma --iterations 200 --qps 2 --srq-size 64 --bidirectional --verify
  check 'testrdma writes and reads back' testrdma --iterations 50 --qps 2 --size 3000 --mode write --verify
}

part_conformance() {
  give_to_vfio $second_card
  check 'the RAM disk serves checked blocks from two poll groups' ramdisk "$build" $card $second_card
  check_gtest vfio "$build/tests/lab/vfio_conformance_test" -l 0-1 --in-memory "--gtest_filter=-*.TenThousand*"
}

part_pinning() {
  give_to_vfio $second_card
  check_gtest "$(uname -r)" "$build/tests/lab/vfio_conformance_test" -l 0-1 --in-memory "--gtest_filter=Pinning.*"
}

# Lines about firmware are ignored, because Linux also logs that it has no firmware file.
unloads_quietly() {
  modprobe -r iw_cxgb4 cxgb4 &&
    ! dmesg | grep -v firmware | grep -E 'WARNING|BUG|cxgb4.*([Ff]ail|[Ee]rror|timed out|exceed)'
}

give_to_vfio $card
[[ $2 == @(conformance|pinning) ]] || check "Linux's drivers load" start_linux
for part in "${@:2}"; do "part_$part"; done
[[ $2 == @(conformance|pinning) ]] || check "Linux's drivers unload, and never warned" unloads_quietly
check 'the IOMMU was on and saw no fault' no_dma_faults
