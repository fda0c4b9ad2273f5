#!/bin/bash
# Generates the directories that stand in for the device's in /sys and /dev. The files are empty, since sysfs.cpp makes
# their text when they are opened. There is one tree for each set of names that a device can have.
# usage: generate-tree.sh DIRECTORY
set -euo pipefail
umask 022

# usage: make_tree ROOT LAST-PKEY
make_tree() {
  local device=$1/sys/class/infiniband/rdmapmd0 verbs=$1/sys/class/infiniband_verbs index
  local port=$device/ports/1
  mkdir -p "$1/dev/infiniband" "$verbs/uverbs0" "$device/device" "$port"/{counters,gids,gid_attrs/{ndevs,types},pkeys}
  touch "$1"/dev/infiniband/{rdma_cm,uverbs0} "$verbs"/{abi_version,uverbs0/ibdev} \
    "$device"/{device/numa_node,fw_ver,hca_type,hw_rev,node_desc,node_guid,node_type,sys_image_guid} \
    "$port"/{cap_mask,lid,lid_mask_count,link_layer,phys_state,rate,sm_lid,sm_sl,state} \
    "$port"/counters/port_{rcv_{data,errors,packets},xmit_{data,discards,packets}} \
    "$port"/{gids,gid_attrs/{ndevs,types}}/{0..2}
  for ((index = 0; index <= $2; ++index)); do : >"$port/pkeys/$index"; done
}

rm -rf "${1:?}"/{shm,port,card}
make_tree "$1/shm" 0
make_tree "$1/port" 0
make_tree "$1/card" 127
# Only shared memory has its address on an interface of the kernel.
mkdir -p "$1/shm/sys/class/infiniband/rdmapmd0/device/net/lo"
touch "$1"
