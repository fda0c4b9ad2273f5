#!/bin/bash
# The key-value example through vfio-pci, with its server on one model and its client on the next.
# usage: kv.sh DIRECTORY   in the guest that the script kv starts
# shellcheck source=tests/lab/lab.sh
source "$(dirname "$0")/lab.sh"
programs=$1 eal=(--no-pci --in-memory --log-level 'lib.*:error')

# usage: answers SERVER-DEVARGS CLIENT-DEVARGS SERVER-ADDRESS...
answers() {
  local server status=0
  taskset -c 0 "$programs/kv_server" -l 0 "${eal[@]}" -- "$1" >/run/server &
  server=$!
  until grep -qs serving /run/server; do kill -0 $server || return; sleep 0.2; done
  printf '%s\n' 'get a' 'set a two words' 'get a' 'del a' 'get a' |
    timeout 150 taskset -c 1 "$programs/kv_client" -l 1 "${eal[@]}" -- "${@:2}" |
    diff - <(printf '%s\n' 'not found' ok 'two words' ok 'not found') || status=1
  kill $server && wait $server && rm /run/server && ((status == 0))
}

on_ethernet() { answers "0000:00:0$1.0,ip=192.0.2.20/24" "0000:00:0$2.0,ip=192.0.2.21/24" 192.0.2.20; }
# A model's port GUID follows from its slot, and the SM makes the GUID's last 16 bits the LID.
on_infiniband() { answers "0000:00:0$1.0,wait=60" "0000:00:0$2.0,wait=60" "fe80::2:c901:0:10$1" "0x10$1"; }

give_to_vfio 0000:00:0{4,5,6,7,8,9,a,b,c,d}.0
check 'it answers on mlx5' on_ethernet 4 5
check 'it answers on mlx4' on_ethernet 6 7
check 'it answers on cxgb4' on_ethernet 8 9
check 'it answers on mthca' on_infiniband a b
check 'it answers on mlx4 with InfiniBand' on_infiniband c d
check 'the IOMMU was on and saw no fault' no_dma_faults
