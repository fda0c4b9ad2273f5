#!/bin/bash
# Linux's mlx5 driver on models of the ConnectX-4 Lx and the ConnectX-6 Dx.
# usage: guest -w WITH_MODELS -c CARD -c CARD... mlx5.sh BUILD PART...
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"

# Card i has the address $subnet.<i+1>, in a network namespace of its own so that its frames take the cable.
cards=()
for path in /sys/bus/pci/devices/*; do
  [[ $(<"$path/vendor") != 0x15b3 ]] || cards+=("${path##*/}")
done

name_in() { basename "/sys/bus/pci/devices/${cards[$1]}/$2"/*; }

# DEVICE and GID in a command stand for those of the card. GID 3 is RoCE v2 on IPv4, and GID 1 on IPv6.
# usage: linux CARD COMMAND...
linux() {
  local card=$1
  set -- "${@/DEVICE/$(name_in "$card" infiniband)}"
  set -- "${@/GID/${gid:-3}}"
  timeout 120 nsenter --net="/run/netns/card$card" "${@:2}"
}

# A server waits in its own namespace, and its stack is "linux CARD".
is_up() {
  if [[ $2 == rping* ]]; then $1 rdma resource show cm_id | grep -q LISTEN; else [[ $($1 ss -Hltn) ]]; fi
}

programs=(
  'ibv_'{rc,uc,ud}'_pingpong -d DEVICE -g GID -n 20 -s 1000 -e'
  'ibv_srq_pingpong -d DEVICE -g GID -n 50 -q 4 -s 3000 -e'
  'ibv_xsrq_pingpong -d DEVICE -g GID -n 20 -s 3000 -e'
  'ib_'{send,write}'_bw -d DEVICE -x GID -F -n 20 -u 18'
  'ib_'{read,atomic}'_bw -d DEVICE -x GID -F -n 20 -u 18 -o 16'  # by default it asks for the other card's limit
)

is_active() { [[ $(<"/sys/class/infiniband/$(name_in "$1" infiniband)/ports/1/state") == *ACTIVE ]]; }

start_linux() {
  local card interface
  modprobe -a mlx5_core mlx5_ib ib_uverbs rdma_ucm 8021q || return
  for card in "${!cards[@]}"; do
    interface=card$card
    ip link set "$(name_in "$card" net)" name "$interface" || return
    ip netns add "card$card" && ip link set "$interface" netns "card$card" || return
    ip -n "card$card" link set lo up
    ip -n "card$card" link set "$interface" up
    ip -n "card$card" address add "$subnet.$((card + 1))/24" dev "$interface"
  done
  for card in "${!cards[@]}"; do
    for _ in {1..100}; do is_active "$card" && continue 2; sleep 0.2; done
    return 1
  done
}

add_vlan() {
  local card
  for card; do
    ip -n "card$card" link add link "card$card" name vlan type vlan id 7 || return
    ip -n "card$card" address add "198.51.100.$((card + 1))/24" dev vlan
    ip -n "card$card" link set vlan up
  done
}

rping_to() { between "linux $1" "linux $2" "rping -s -V -C 5 -S 3000 -a $3" "rping -c -V -C 5 -S 3000 -a $3"; }
rping_on_vlan() { add_vlan "$1" "$2" && sleep 1 && rping_to "$1" "$2" "198.51.100.$(($1 + 1))"; }

# A long TCP stream makes Linux use LSO and the checksum offloads.
copy_by_tcp() {
  local server
  head -c 1000000 /dev/urandom >/run/sent
  linux "$1" /run/busybox nc -l -p 5000 -e sh -c 'cat /run/sent' &
  server=$!
  until is_up "linux $1" nc; do kill -0 $server || return; sleep 0.2; done
  linux "$2" bash -c "cmp /run/sent - </dev/tcp/$3/5000" && wait $server
}

# Each even-numbered card is the server, and the next card is its client.
part_linux() {
  local server client address program
  for ((server = 0, client = 1; client < ${#cards[@]}; server += 2, client += 2)); do
    address=$subnet.$((server + 1))
    for program in "${programs[@]}"; do
      check "cards $server and $client: Linux runs ${program%% *}" \
        between "linux $server" "linux $client" "$program" "$program $address"
    done
    for program in "${programs[0]}" "${programs[2]}"; do
      gid=1 check "cards $server and $client: Linux runs ${program%% *} over IPv6" \
        between "linux $server" "linux $client" "$program" "$program $address"
    done
    check "cards $server and $client: Linux runs rping" rping_to $server $client "$address"
    check "cards $server and $client: Linux runs rping on a VLAN" rping_on_vlan $server $client
    check "cards $server and $client: TCP carries a megabyte" copy_by_tcp $server $client "$address"
  done
}

unloads_quietly() {
  modprobe -r mlx5_ib mlx5_core && ! dmesg | grep -E 'WARNING|BUG|mlx5.*([Ff]ail|[Cc]ouldn|[Ee]rr|timeout|timed out)'
}

check "Linux's driver loads, and its ports become active" start_linux
for part in "${@:2}"; do "part_$part"; done
check "Linux's driver unloads, and never warned" unloads_quietly
check 'the IOMMU was on and saw no fault' no_dma_faults
