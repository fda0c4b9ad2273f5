#!/usr/bin/env bats
# The selftest on DPDK's PMDs that need no NIC. It runs in a network namespace of its own. Where it can, the peer is
# the udp device, so that Linux makes and checks its Ethernet, VLAN and IP headers.
# shellcheck source=tests/clients/far-host.bash disable=SC2030,SC2031  # each test sets its own $server
source "$BATS_TEST_DIRNAME/../clients/far-host.bash"
bats_require_minimum_version 1.5.0

eal=(--no-pci --no-huge --no-shconf -m 256)
port=roce,port=0,ip=192.0.2.3/24,ip6=2001:db8::3/64
report=testrdma-selftest.txt

setup_file() {
  start_far_host
  # A veth passes on a run of UDP datagrams as one long frame, which no wire would.
  on_far ip link set nowhere gso_max_segs 1
  # af_xdp takes every frame of its interface, so the control connection has a cable of its own.
  ip link add control up type veth peer name control netns "$far"
  ip address add 203.0.113.1/24 dev control
  on_far ip address add 203.0.113.2/24 dev control
  on_far ip link set control up
}
teardown_file() { kill "$far"; }

setup() {
  export RUNTIME_DIRECTORY=$BATS_TEST_TMPDIR
  PATH=$BUILD/app/testrdma:$PATH
  cd "$BATS_TEST_TMPDIR" || return
}
teardown() {
  if jobs -p | grep -qx "${server:-}"; then kill -KILL "$server" || true; fi
  wait
}

# usage: serve COMMAND...
serve() {
  rm -f server.err
  "$@" --server >/dev/null 2>server.err <&0 3>&- &
  server=$!
  until grep -qs Waiting server.err; do kill -0 "$server" && sleep 0.01 || return; done
}

serve_far() { serve nsenter --target "$far" --net testrdma "${eal[@]}" -- --device udp,ip=192.0.2.2,ip6=2001:db8::2; }

# Every step must run but that of the cards' interrupts.
# usage: passes VDEV DEVARGS SERVER'S-HOST
passes() {
  testrdma "${eal[@]}" --vdev "$1" -- --selftest --device "$2" --client "$3"
  grep "PMD ${1%%0*}" $report
  [[ $(grep -c '^  skipped' $report) == 2 ]]
}

needs_xdp() {
  ((EUID == 0)) || skip 'only root may load an XDP program'
  grep -q ^XDP /proc/net/protocols || skip 'the kernel has no AF_XDP'
}

@test "af_packet" {
  serve_far
  passes net_af_packet0,iface=host $port 203.0.113.2
}

@test "af_xdp, without hugepages" {
  needs_xdp
  serve_far
  passes net_af_xdp0,iface=host $port 203.0.113.2
}

@test "af_xdp, with rings that are shorter than the PMD's own" {
  needs_xdp
  serve_far
  passes net_af_xdp0,iface=host $port,descriptors=128 203.0.113.2
}

@test "tap" {
  [[ -w /dev/net/tun ]] || skip 'this user may not open /dev/net/tun'
  ip tuntap add dev tap mode tap multi_queue
  ip link set tap up
  ip address add 198.51.100.1/24 dev tap
  ip address add 2001:db8:1::1/64 dev tap nodad
  serve testrdma "${eal[@]}" -- --device udp,ip=198.51.100.1,ip6=2001:db8:1::1
  passes net_tap0,iface=tap roce,port=0,ip=198.51.100.2/24,ip6=2001:db8:1::2/64 127.0.0.1
}

# The server stays at its prompt, until it is killed.
@test "memif, on a VLAN" {
  mkfifo commands
  exec 5<>commands
  serve testrdma "${eal[@]}" --vdev net_memif0,socket=/pmds,role=server -- \
    -i --device roce,port=0,vlan=7,ip=192.0.2.4/24,ip6=2001:db8::4/64 <&5
  passes net_memif0,socket=/pmds $port,vlan=7 127.0.0.1
}
