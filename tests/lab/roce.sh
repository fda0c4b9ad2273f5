#!/bin/bash
# The software adapter on NICs that are bound to vfio-pci.
# usage: guest -n virtio -n e1000e -n virtio roce.sh BUILD e1000e|virtio   which names the NIC that talks to Soft-RoCE
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
build=$1 nic=$2 e1000e=0000:00:11.0 virtio=0000:00:12.0

give_to_vfio $e1000e $virtio
start_rxe
check_gtest "$nic" "$build/tests/lab/rxe_test" -l 1 -a "${!nic}" --no-telemetry
check 'testrdma streams from one NIC to the other' \
  "$build/app/testrdma/testrdma" -l 0-1 -a $e1000e -a $virtio -- --pair --size 3000 --qps 8 --mempool --verify \
  --timeout 18 --seconds 2 --device roce,port=0,ip=192.0.2.2/24 --device roce,port=1,ip=192.0.2.3/24
check 'the IOMMU was on and saw no fault' no_dma_faults
