#!/bin/bash
# The udp device against Linux's Soft-RoCE, which checks the ICRC of every packet. Ours is on the second NIC, in a
# network namespace of its own.
# usage: guest -n virtio -n virtio udp.sh BUILD
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
run=$1/app/rdmapmd-run/rdmapmd-run
start_rxe
ip address add 2001:db8::1/64 dev eth0 nodad
ip netns add ours
ip link set eth1 netns ours
ip -n ours address add 192.0.2.2/24 dev eth1
ip -n ours address add 2001:db8::2/64 dev eth1 nodad
ip -n ours link set lo up
ip -n ours link set eth1 up
export RDMAPMD_DEVICE=udp,ip=192.0.2.2,ip6=2001:db8::2

ours() { timeout 120 nsenter --net=/run/netns/ours taskset -c 1 "$run" "$@"; }
linux() { timeout 120 taskset -c 0 "$@"; }

is_up() {
  case $1,$2 in
    ours,rping*) [[ $(ss -N ours -Hxa) == */bindings/* ]] ;;
    ours,*) [[ $(ss -N ours -Hltn) ]] ;;
    linux,rping*) rdma resource show cm_id | grep -q LISTEN ;;
    *) [[ $(ss -Hltn) ]] ;;
  esac
}

# HOST in the client's command is replaced with the last digit of the server's address, and GID in both with the index
# of that end's IPv4 GID.
# usage: both_ways NAME 'SERVER COMMAND' 'CLIENT COMMAND'
both_ways() {
  local to_linux=${3//HOST/1} to_ours=${3//HOST/2}
  check "$1, with Linux as the server" between linux ours "${2//GID/1}" "${to_linux//GID/0}"
  check "$1, with Linux as the client" between ours linux "${2//GID/0}" "${to_ours//GID/1}"
}

# usage: programs SUFFIX
programs() {
  local command
  both_ways "rping$1" 'rping -s -V -C 20 -S 5000' 'rping -c -V -C 20 -S 5000 -a 192.0.2.HOST'
  for command in 'ib_send_bw -x GID -F -n 25 -s 4096 -u 16 -b -q 4 --use-srq' ib_{write,read}_bw' -x GID -F -n 20 -s 20000 -u 16'; do
    both_ways "${command%% *}$1" "$command" "$command 192.0.2.HOST"
  done
}

programs ''
# This one cannot run with loss. Each end exits without waiting for the other, so nobody repeats a lost last ACK.
both_ways ibv_srq_pingpong 'ibv_srq_pingpong -g GID -q 4 -n 100 -c' 'ibv_srq_pingpong -g GID -q 4 -n 100 -c 192.0.2.HOST'
both_ways 'rping over IPv6' 'rping -s -V -C 5 -a ::' 'rping -c -V -C 5 -a 2001:db8::HOST'

# Each end loses 3% of what it sends.
modprobe sch_netem
tc qdisc add dev eth0 root netem loss 3%
tc -n ours qdisc add dev eth1 root netem loss 3%
programs ' with loss'
has_dropped() { tc "$@" | grep -E 'dropped [1-9]'; }
check 'Linux lost packets' has_dropped -s qdisc show dev eth0
check 'we lost packets' has_dropped -n ours -s qdisc show dev eth1
