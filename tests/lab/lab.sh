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
  local line
  while IFS= read -r line; do
    case $line in
      '[       OK ] '*) echo "ok $((++cases)) $1 ${line:13}" ;;
      '[  FAILED  ] '*' ms)' | crashed) echo "not ok $((++cases)) $1 ${line#'[  FAILED  ] '}" ;;
      *) echo "# $line" ;;
    esac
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
