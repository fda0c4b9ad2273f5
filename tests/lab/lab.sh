# shellcheck shell=bash
# What the lab's scripts share. They run in the guest, and print TAP.
set -uo pipefail
cases=0
trap 'echo "1..$cases"' EXIT

# usage: check NAME COMMAND...
check() {
  local verdict=ok
  "${@:2}" 2>&1 | sed 's/^/# /' || verdict='not ok'
  echo "$verdict $((++cases)) $1"
}

# Each test of a GoogleTest program is a case. A crash is one more, which fails.
# usage: check_gtest PREFIX COMMAND...
check_gtest() {
  local line previous
  while IFS= read -r line; do
    case $line in
      '[       OK ] '*) echo "ok $((++cases)) $1 ${line:13}" ;;
      '[  SKIPPED ] '*' ms)') echo "ok $((++cases)) $1 ${line:13} # SKIP $previous" ;;
      '[  FAILED  ] '*' ms)' | crashed) echo "not ok $((++cases)) $1 ${line#'[  FAILED  ] '}" ;;
      *) echo "# $line" ;;
    esac
    previous=$line
  done < <("${@:2}" 2>&1 || echo crashed)
}

# Linux's Soft-RoCE as rxe0 on the first NIC, a virtio one. GID 1 is 192.0.2.1.
start_rxe() {
  modprobe -a virtio_net rdma_rxe rdma_ucm crc32_generic
  ip addr add 192.0.2.1/24 dev eth0
  ip link set eth0 up
  rdma link add rxe0 type rxe netdev eth0
  until rdma link | grep -q ACTIVE; do sleep 0.2; done
}

# Call this first, so that no kernel driver takes the devices.
# usage: give_to_vfio PCI-ADDRESS...
give_to_vfio() {
  local address
  modprobe -a vfio-pci vfio_iommu_type1
  echo 256 >/proc/sys/vm/nr_hugepages
  for address; do
    echo vfio-pci >"/sys/bus/pci/devices/$address/driver_override"
    [[ ! -e /sys/bus/pci/devices/$address/driver ]] || echo "$address" >"/sys/bus/pci/devices/$address/driver/unbind"
    echo "$address" >/sys/bus/pci/drivers_probe
  done
}

no_dma_faults() { dmesg >/run/dmesg && grep 'DMAR: IOMMU enabled' /run/dmesg && ! grep -i 'DMAR.*fault' /run/dmesg; }

# Runs the selftest as the owner of a device would. The report is /run/report.
# usage: selftest BUILD DEVARGS OPTION...
selftest() { taskset -c 1 "$1/app/testrdma/testrdma" --selftest --report /run/report --device "${@:2}"; }

# usage: set_link NIC on|off
set_link() { echo "n$1 $2" >"$(echo /dev/vport*p2)"; }

# usage: opens_after_kill BUILD CARD
opens_after_kill() {
  local testrdma=(taskset -c '0,1' "$1/app/testrdma/testrdma")
  "${testrdma[@]}" --in-memory -- --device "$2" --seconds 100 >/run/rates &
  until [[ $(wc -l </run/rates) -gt 1 ]]; do kill -0 $! || return; sleep 0.5; done
  kill -9 $!
  wait
  "${testrdma[@]}" -- --device "$2" --seconds 1 --qps 4 --mempool --verify --timeout 18
}

# The RAM disk on one card and its load generator on another, with two poll groups each.
# usage: ramdisk BUILD CARD CARD
# Each connection alone must reach the SRQ limit, since the target also refills when one ends.
ramdisk() {
  local target status=0 eal=(-l 0-1 --no-pci --in-memory)
  taskset -c 0,1 "$1/app/examples/ramdisk_target" "${eal[@]}" -- "$2,groups=2,ip=192.0.2.20/24" 256 >/run/target &
  target=$!
  until grep -q serving /run/target; do kill -0 $target || return; sleep 0.2; done
  timeout 200 taskset -c 0,1 "$1/app/examples/ramdisk_load" "${eal[@]}" -- "$3,groups=2,ip=192.0.2.21/24" 192.0.2.20 1280 || status=1
  sleep 1
  kill $target && wait $target && cat /run/target && ((status == 0)) &&
    [[ $(grep -cE ': 2 connections, [0-9]+ commands, [1-9][0-9]* refills, 2 drained' /run/target) == 2 ]]
}

# The rest runs programs on two stacks, `ours` and `linux`, which each script defines as functions. Our address is
# $subnet.2.
subnet=192.0.2

# Our server answers ARP once its device is open, and a program that uses TCP opens its port after that.
is_up() {
  if [[ $2 == *-R* || $2 != ib* ]]; then
    if [[ $1 == ours ]]; then ping_answered; else rdma resource show cm_id | grep -q LISTEN; fi
  else
    [[ $(ss -Hltn) ]]
  fi
}

ping_answered() {
  ip neigh flush to "$subnet.2"
  /run/busybox ping -c 1 -W 1 "$subnet.2" >/dev/null
  ip neigh show "$subnet.2" | grep -q lladdr
}

# Ends a background job of this shell, and its children.
stop() {
  local children
  read -ra children <"/proc/$1/task/$1/children"
  kill "${children[@]}" "$1"
  wait "$1"
}

# usage: between SERVER-STACK CLIENT-STACK 'SERVER COMMAND' 'CLIENT COMMAND'
between() {
  local server
  # shellcheck disable=SC2086
  $1 $3 &
  server=$!
  until is_up "$1" "$3"; do kill -0 $server || return; sleep 0.2; done
  # shellcheck disable=SC2086
  $2 $4 || { stop $server; return 1; }
  wait $server
}
