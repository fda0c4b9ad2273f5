#!/bin/bash
# Linux's mlx4 driver and ours, on models of the ConnectX-3 Pro and the ConnectX-3.
# usage: guest -n virtio -w WITH_MODELS -c connectx3-pro -c connectx3-pro -c connectx3 -c connectx3 mlx4.sh BUILD PART...
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
build=$1 our_pro=0000:00:04.0 linux_pro=0000:00:05.0 our_plain=0000:00:06.0
run=$build/app/rdmapmd-run/rdmapmd-run testrdma=(taskset -c '0,1' "$build/app/testrdma/testrdma")

# Each peer has a subnet, in which Linux is 1 and we are 2.
# usage: use_peer pro|plain|rxe
use_peer() {
  case $1 in
    pro) subnet=198.51.100 device=mlx4_0 gid=3 card=$our_pro ;;
    plain) subnet=203.0.113 device=mlx4_1 gid=1 card=$our_plain,blueflame=1 ;;
    rxe) subnet=192.0.2 device=rxe0 gid=1 card=$our_pro ;;
  esac
  export RDMAPMD_DEVICE=$card,ip=$subnet.2/24,qps=256
}

# DEVICE and GID in a command are replaced with that stack's device and GID index.
ours() { set -- "${@/DEVICE/rdmapmd0}"; timeout 120 "$run" "${@/GID/0}"; }
linux() { set -- "${@/DEVICE/$device}"; timeout 120 "${@/GID/$gid}"; }

programs=(
  'ibv_'{rc,uc,ud}'_pingpong -d DEVICE -g GID -n 20 -s 1000 -e'
  'ibv_srq_pingpong -d DEVICE -g GID -n 50 -q 4 -s 3000 -e'
  'ibv_xsrq_pingpong -d DEVICE -g GID -n 20 -s 3000 -e'
  'ib_'{write,read,atomic}'_bw -d DEVICE -x GID -F -n 20 -u 18'
)
rping() { between "$1" "$2" "rping -s -V -C 5 -S 3000 -a $subnet.$3" "rping -c -V -C 5 -S 3000 -a $subnet.$3"; }

start_linux() {
  local interface=1
  sysctl -qw net.ipv4.conf.all.arp_ignore=1
  modprobe -a mlx4_core mlx4_en mlx4_ib ib_uverbs
  for peer in pro plain; do
    use_peer $peer
    ip address add "$subnet.1/24" dev eth$interface
    ip link set eth$((interface++)) up
  done
  until [[ $(rdma link | grep -c ACTIVE) == 3 ]]; do sleep 0.2; done
}

part_traces() {
  for peer in pro plain; do
    use_peer $peer
    for stack in linux ours; do check "$peer: every object and request on $stack" $stack "$build/tests/lab/exercise" DEVICE GID; done
    check "$peer: rping with Linux as the server" rping linux ours 1
    check "$peer: rping with Linux as the client" rping ours linux 2
  done
  check "Linux's driver unloads" unloads_quietly
  cat "$(dirname "$0")"/mlx4-{,ethernet-}differences.txt >/run/reasons
  check "both drivers tell the card the same, or there is a reason" \
    "$build/tests/lab/compare_traces" /run/reasons "$TRACES"/trace.{4,5,6,7}
  start_linux
}

part_linux() {
  for peer in pro plain; do
    use_peer $peer
    for program in "${programs[@]}"; do
      check "$peer: Linux alone runs ${program%% *}" between linux linux "$program" "$program localhost"
    done
    check "$peer: Linux alone runs rping" rping linux linux 1
  done
}

part_wire() {
  for peer in pro plain rxe; do
    for program in "${programs[@]}"; do
      [[ $peer$program != rxe*xsrq* ]] || continue  # Soft-RoCE has no XRC
      # Linux's UD QPs send RoCE v1 even from a GID of v2, so they get the GID of v1, and our port that version.
      use_peer $peer
      [[ $peer$program != proibv_ud* ]] || gid=2 RDMAPMD_DEVICE+=,roce=1
      check "$peer: ${program%% *} from ours to Linux" between linux ours "$program" "$program localhost"
      [[ $program != ib_* ]] || check "$peer: ${program%% *} from Linux to ours" between ours linux "$program" "$program localhost"
    done
  done
  check "rxe: rping with Linux as the server" rping linux ours 1
  check "rxe: udaddy answers Linux" between ours linux udaddy "udaddy -s $subnet.2"
}

lists_cards() {
  "${testrdma[@]}" --list | tee /run/list
  grep -q "ready: --device $our_pro" /run/list && grep -A 1 "^$linux_pro" /run/list | grep -q 'not bound'
}

# Rebinds Linux's card with the command that --list suggests, and opens it.
rebinds() {
  local fix
  fix=$("${testrdma[@]}" --list --json | jq -r --arg address $linux_pro '.[] | select(.address == $address).obstacles[0].fix')
  eval "${fix#sudo }" && "$run" --device $linux_pro ibv_devinfo
}

part_tools() {
  check 'testrdma lists the cards' lists_cards
  check 'testrdma streams on one card, also after kill -9' opens_after_kill "$build" $our_pro
  check 'testrdma connects by the CM, and counts with atomics' \
    "${testrdma[@]}" --in-memory -- --device $our_pro --iterations 100 --mode atomic --cm --verify --timeout 18
  check 'a program for OFED 1.x runs on a card' env -C /run "$run" --device $our_pro "$build/tests/clients/ofed_xrc" threads
  check 'the remedy takes a card from Linux' rebinds
  check 'ibv_srq_pingpong runs between two of our cards' between 'ours --device 0000:00:04.0' "ours --device $linux_pro" \
    'ibv_srq_pingpong -g GID -n 50 -q 4 -e' 'ibv_srq_pingpong -g GID -n 50 -q 4 -e localhost'
}

part_conformance() {
  give_to_vfio $linux_pro
  check 'the RAM disk serves checked blocks from two poll groups' ramdisk "$build" $our_pro $linux_pro
  check_gtest vfio "$build/tests/lab/vfio_conformance_test" -l 0-1 --in-memory
}

unloads_quietly() { modprobe -r mlx4_ib mlx4_en mlx4_core && ! dmesg | grep -E 'WARNING|BUG|mlx4.*([Ff]ail|[Cc]ouldn|timed out)'; }

give_to_vfio $our_pro $our_plain
start_rxe
start_linux
for part in "${@:2}"; do "part_$part"; done
check "Linux's driver unloads, and never warned" unloads_quietly
check 'the IOMMU was on and saw no fault' no_dma_faults
