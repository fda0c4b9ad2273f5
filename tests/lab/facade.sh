#!/bin/bash
# Unmodified programs on a NIC that is bound to vfio-pci, against the same programs on Linux's Soft-RoCE.
# usage: guest -n virtio -n virtio facade.sh BUILD PART...
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
nic=0000:00:11.0
give_to_vfio $nic
start_rxe
ip address add 2001:db8::1/64 dev eth0 nodad
ip address add fe80::1/64 dev eth0 nodad
# Setting the variable saves one start of EAL, since --device would probe the device first.
export RDMAPMD_DEVICE=roce,port=$nic,ip=192.0.2.2/24,ip6=2001:db8::2/64
build=$1 run=$1/app/rdmapmd-run/rdmapmd-run

ours() { timeout 120 taskset -c 1 "$run" "$@"; }
linux() { timeout 120 taskset -c 0 "$@"; }

# With -R, perftest's server tells its client to connect a second time before it listens for that connection. If the
# client is quicker, either stack rightly sends a REJ with reason 8 (invalid service id). Only that failure is retried.
# usage: retry_until_server_listens SERVER-STACK CLIENT-STACK 'SERVER COMMAND' 'CLIENT COMMAND'
retry_until_server_listens() {
  for _ in 1 2 3 4; do
    between "$@" 2>&1 | tee /run/output && return
    [[ $3 == ib_*-R* ]] && grep -q 'REJECTED; error: 8' /run/output || return
  done
  false
}

# HOST in the client's command is replaced with the last digit of the server's address.
# usage: both_ways NAME 'SERVER COMMAND' 'CLIENT COMMAND'
both_ways() {
  check "$1, with Linux as the server" retry_until_server_listens linux ours "$2" "${3//HOST/1}"
  check "$1, with Linux as the client" retry_until_server_listens ours linux "$2" "${3//HOST/2}"
}

# usage: perftest PROGRAM OPTION...
perftest() {
  local command="$* -F -n 50 -u 18" host=localhost
  [[ $command != *-R* ]] || host=192.0.2.HOST
  both_ways "$*" "$command" "$command $host"
}

# The facade's own tests must also pass on Soft-RoCE, but for the listed differences. One of them needs a route on which
# no host answers.
part_tests() {
  differences=$(awk '/^[A-Z]/ { printf "%s:", $1 }' "$(dirname "$0")/facade-differences.txt")
  ip route add 203.0.113.0/24 dev eth0
  check_gtest Soft-RoCE timeout 300 "$build/tests/facade/facade_test" --gtest_filter="-$differences"
  both_ways rping 'rping -s -V -C 20 -S 3000' 'rping -c -V -C 20 -S 3000 -a 192.0.2.HOST'
}

part_programs() {
  check 'rdmapmd-run --device opens the NIC' ours --device "$RDMAPMD_DEVICE" ibv_devinfo
  both_ways 'rping over IPv6' 'rping -s -V -C 5 -a ::' 'rping -c -V -C 5 -a 2001:db8::HOST'
  both_ways udaddy udaddy 'udaddy -s 192.0.2.HOST'
  exit_connected=$build/tests/clients/exit_connected
  check 'Linux gets a DREQ from a process that exits while connected' \
    between linux ours "$exit_connected serve" "$exit_connected 192.0.2.1 exit"
  perftest ib_send_bw -s 4096
  perftest ib_write_bw -s 4096 -R
  perftest ib_read_bw -s 4096
  perftest ib_atomic_lat -R
  perftest ib_send_lat -c UC
}

for part in "${@:2}"; do "part_$part"; done
check 'the IOMMU was on and saw no fault' no_dma_faults
