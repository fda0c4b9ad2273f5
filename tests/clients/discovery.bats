#!/usr/bin/env bats
# The device in /sys, /dev and netlink.
# shellcheck source=tests/clients/clients.bash disable=SC2016  # the inner shells expand their own variables
source "$BATS_TEST_DIRNAME/clients.bash"

export port=/sys/class/infiniband/rdmapmd0/ports/1
eal='--no-pci --no-huge --no-shconf -m 128 --vdev'
devargs=roce,port=0,ip=198.51.100.1/24

@test "the directories list the device" {
  run -0 on_facade ls /sys/class/infiniband
  [[ $output == rdmapmd0 ]]
  run -0 on_facade ls -l /dev/infiniband
  [[ $output == *$'\n'crw*rdma_cm*$'\n'crw*uverbs0 ]]
  run -0 on_facade sh -c 'echo /sys/class/infiniband/*/device/net/*'
  [[ $output == /sys/class/infiniband/rdmapmd0/device/net/lo ]]
}

@test "the attributes have Linux's formats, and only an empty GID's cannot be read" {
  run -0 on_facade sh -c 'cd $port && cat state phys_state rate link_layer gids/0 gids/1 gid_attrs/*/0 pkeys/*'
  diff - <(echo "$output") <<END
4: ACTIVE
5: LinkUp
100 Gb/sec (4X EDR)
Ethernet
0000:0000:0000:0000:0000:ffff:7f00:0001
0000:0000:0000:0000:0000:0000:0000:0000
lo
RoCE v2
0xffff
END
  run -0 on_facade find /sys/class/infiniband /sys/class/infiniband_verbs -type f \
    ! -exec grep -qs . {} \; -printf '%P\n'
  [[ $(sort <<<"$output" | xargs) == "$(echo rdmapmd0/ports/1/gid_attrs/{ndevs,types}/{1,2})" ]]
}

@test "each of the C library's calls finds the device, and other files of the same names are left alone" {
  cp "$BUILD/tests/clients/look" .
  on_facade ./look calls
  run -0 on_facade sh -c 'echo mine >state && echo too >0 && cat state 0'
  [[ $output == $'mine\ntoo' ]]
}

@test "ibstat and ibstatus show the device" {
  run -0 on_facade ibstat
  [[ $output == *"CA 'rdmapmd0'"*'Node GUID: 0x007264fffe000001'*'State: Active'*'Rate: 100'*Ethernet ]]
  run -0 on_facade ibstatus
  [[ $output == *ffff:7f00:0001*'4: ACTIVE'* ]]
}

@test "rdma shows the device and its link, and is refused the rest" {
  run -0 on_facade rdma link show
  [[ $output == 'link rdmapmd0/1 state ACTIVE physical_state LINK_UP netdev lo'* ]]
  run -0 on_facade rdma dev show rdmapmd0
  [[ $output == '0: rdmapmd0: node_type ca '*'node_guid 0072:64ff:fe00:0001'* ]]
  run ! on_facade rdma dev set rdmapmd0 name other
  [[ $output == *'not supported'* ]]
}

@test "the counters add up the command's processes" {
  start_server rping -s -C 3
  run_client sh -c 'cat $port/counters/port_xmit_packets; rping -c -C 3 -a 127.0.0.1 >/dev/null 2>&1
    cat $port/counters/port_xmit_packets $port/counters/port_rcv_data'
  ((lines[0] == 0 && lines[1] > 6 && lines[2] > 0))
}

@test "a port has its own GID, and no interface" {
  run -0 on_facade --eal "$eal net_ring0" --device "$devargs" sh -c 'cat $port/gids/0; ls $port/../../device; rdma link'
  [[ $output == *:ffff:c633:6401$'\nnuma_node\nlink rdmapmd0/1 state ACTIVE'* && $output != *netdev* ]]
}

@test "a program that has looked at a port can open it in a child" {
  cp "$BUILD/tests/clients/look" .
  on_facade --eal "$eal net_ring0" --device "$devargs" ./look fork
  RDMAPMD_DEVICE=$devargs on_facade --eal "$eal net_ring0" ./look fork
}

# Only one process can bind memif's socket.
@test "a GID can be read while another process owns the port" {
  local memif="$eal net_memif0,role=server,socket-abstract=no,socket=$SCRATCH/owned"
  RDMAPMD_DEVICE=$devargs run -0 on_facade --eal "$memif" bash -c 'coproc ibv_asyncwatch
    read -r <&"${COPROC[0]}" && [[ -S owned ]] && cat $port/gids/0 && kill $COPROC_PID'
  [[ $output == *:ffff:c633:6401 ]]
}

@test "the trial open leaves no socket of memif's behind" {
  local memif="$eal net_memif0,role=server,socket-abstract=no,socket=$SCRATCH/tried"
  run -125 on_facade --eal "$memif" --device "$devargs,colour=red" true
  [[ ! -e tried ]]
  on_facade --eal "$memif" --device "$devargs" test ! -e tried
  on_facade --eal "$memif" --device "$devargs" ibv_devinfo
}

@test "a command leaves no socket of memif's behind, and one that is killed does not stop the next" {
  local memif="$eal net_memif0,role=server,socket-abstract=no,socket=$SCRATCH/used"
  export RDMAPMD_DEVICE=$devargs
  on_facade --eal "$memif" ibv_devinfo
  [[ ! -e used ]]
  # This program exits with the device open, after its forked child has done the same.
  on_facade --eal "$memif" /usr/bin/python3 -c 'import os, pyverbs.device
context = pyverbs.device.Context(name="rdmapmd0")
os.wait() if os.fork() else os._exit(0)
os.stat("used"), os._exit(0)'
  [[ ! -e used ]]
  # A socket that is in use is never replaced.
  on_facade --eal "$memif" bash -ec 'coproc { exec ibv_asyncwatch; }
    read -r <&"${COPROC[0]}"
    trap "kill -KILL $COPROC_PID; wait" EXIT
    ! ibv_devinfo'
  [[ -S used ]]
  on_facade --eal "$memif" ibv_devinfo
  [[ ! -e used ]]
  # Nor is a file of another kind.
  echo text >used
  run ! on_facade --eal "$memif" ibv_devinfo
  [[ $(<used) == text ]]
}
