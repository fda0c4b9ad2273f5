#!/usr/bin/env bats
# The launcher, and the libraries that it puts in place.
# shellcheck source=tests/clients/clients.bash
source "$BATS_TEST_DIRNAME/clients.bash"

# The facade's private symbols have no version, so that they serve every release.
symbols() { nm -D --defined-only "$1" | awk '$2 != "A" && $3 !~ /[^@]@[^@]/ { sub(/@@.*PRIVATE.*/, "", $3); print $3 }' | sort; }

on_port() {
  RDMAPMD_DEVICE=roce,port=0,ip=192.0.2.1/24,ip6=2001:db8::1/64 \
    on_facade --eal '--no-pci --no-huge --no-shconf -m 256 --vdev net_ring0' "$@"
}

@test "the command keeps its arguments, output and status" {
  # shellcheck disable=SC2016
  run -7 on_facade sh -c 'echo "$1"; exit 7' - '--device *'
  [[ $output == '--device *' ]]
  run -127 on_facade /no/such/program
  [[ $output == *'cannot run "/no/such/program"'* ]]
  run -125 on_facade
}

@test "a bad device or capture is refused with its cause before the command starts" {
  run -125 on_facade --device shm,colour=red echo started
  [[ $output == 'rdmapmd: unknown devarg "colour": shm takes name, join, direct' ]]
  run -125 on_facade --device roce,port=0,ip=192.0.2.1/24 echo started
  [[ $output == *'there is no DPDK port "0"'* && $output != *started* ]]
  run -125 on_facade --pcap /no/such/file echo started
  [[ $output == *'cannot write "/no/such/file"'* && $output != *started* ]]
}

# A needless start matters, because a NIC drops its link for seconds when it is stopped again.
@test "neither the check of --device nor asking for the GUID starts a port" {
  local port=(--eal '--no-pci --no-huge --no-shconf -m 256 --vdev net_ring0 --log-level=rdmapmd.trace:debug' --device)
  run -0 on_facade "${port[@]}" roce,port=0,ip=192.0.2.1/24 ibv_devinfo
  [[ $(grep -c 'trace: start port 0' <<<"$output") == 1 ]]
  run -0 on_facade "${port[@]}" roce,port=0,ip=192.0.2.1/24 ibv_devices
  [[ $output == *rdmapmd0*fffe000201* && $output != *'start port'* ]]
  run -0 on_facade "${port[@]}" roce,port=0,ip=192.0.2.1/24 cat /sys/class/infiniband/rdmapmd0/ports/1/state
  [[ $output == *ACTIVE* ]]
  run -125 on_facade "${port[@]}" roce,port=0,ip=192.0.2.1/24,groups=100 echo started
  [[ $output == *'groups=100 needs as many queues'* && $output != *started* ]]
}

@test "a NIC whose PMD needs the real libibverbs is refused with the way round, which works" {
  local eal='--no-pci --no-huge --no-shconf -m 256' advice='the mlx5 PMD of *03:00.0 needs the real libibverbs*shm,join=NAME'
  mkdir -p devices/0000:03:00.0
  echo 0x15b3 >devices/0000:03:00.0/vendor
  echo 0x1017 >devices/0000:03:00.0/device
  export SYSFS_PCI_DEVICES=$PWD/devices
  run -125 on_facade --eal "$eal" --device roce,port=0000:03:00.0,ip=192.0.2.1/24 echo started
  [[ $output == *$advice ]]
  run -125 on_facade --eal "$eal -a 03:00.0,mprq_en=1" --device roce,port=0,ip=192.0.2.1/24 echo started
  [[ $output == *$advice ]]

  # shellcheck disable=SC2086
  "${as_user[@]}" testrdma $eal --vdev net_ring0 -- --server --listen 127.0.0.1 \
    --device roce,port=0,ip=198.51.100.1/24,share=lan 2>"$BATS_TEST_TMPDIR/owner" 3>&- &
  helper=$!
  until grep -qs Waiting "$BATS_TEST_TMPDIR/owner"; do kill -0 "$helper" && sleep 0.02 || return; done
  run -0 on_facade --device shm,join=lan ibv_devinfo -v
  [[ $output == *PORT_ACTIVE*::ffff:198.51.100.1* ]]
}

@test "a program runs on a DPDK port" {
  run -0 on_facade --eal '--no-pci --no-huge --no-shconf -m 256 --vdev net_ring0' \
    --device roce,port=0,ip=198.51.100.1/24 ibv_devinfo -v
  [[ $output == *::ffff:198.51.100.1* ]]
}

# This network namespace has the IPv6 addresses that those tests need. A port does not have the host's link-local
# address, so that test is left out there.
@test "the facade's tests of addresses pass on shared memory and on a port" {
  cp "$BUILD/tests/facade/facade_test" .
  run -0 on_facade ./facade_test --gtest_filter='CmAddresses.*'
  [[ $output != *SKIPPED* ]]
  run -0 on_port ./facade_test --gtest_filter='CmAddresses.*-*LinkLocal*'
  [[ $output != *SKIPPED* ]]
}

@test "libfabric finds a port without being given its address" {
  run -0 on_port fi_info -p verbs -t FI_EP_MSG
  [[ $output == *'domain: rdmapmd0'* ]]
}

@test "devices with different names cannot reach each other" {
  start_server --device shm,name=other rdma_server
  run ! on_facade rdma_client
  run_client --device shm,name=other rdma_client
}

@test "a capture holds both directions, as Wireshark reads them" {
  start_server rping -s -C 3
  run_client --pcap ping.pcap rping -c -C 3 -a 127.0.0.1
  run -0 tshark -r ping.pcap
  [[ $output == *ConnectRequest*ConnectReply*ReadyToUse*'RDMA Read Request'*'RDMA Write Only'* ]]
  [[ $output != *Malformed* ]]
}

@test "each symbol of the real libraries is exported with its version" {
  local name
  for name in ibverbs rdmacm; do
    run -0 comm -23 <(symbols "$(pkg-config --variable=libdir "lib$name")/lib$name.so") \
      <(symbols "$(find . -name "lib$name.so")")
    [[ -z $output ]]
  done
}

@test "on a port, a process that exits disconnects its peers" {
  local how eal="--no-pci --no-huge --no-shconf -m 128 --vdev net_memif0,socket=/exit-test"
  cp "$BUILD/tests/clients/exit_connected" .
  for how in exit _exit quick_exit signal destroy thread child; do
    "${as_user[@]}" RDMAPMD_DEVICE=roce,port=0,ip=198.51.100.1/24 rdmapmd-run --eal "$eal,role=server" \
      ./exit_connected serve >"$BATS_TEST_TMPDIR/server" 2>&1 3>&- &
    server=$!
    until grep -q listening "$BATS_TEST_TMPDIR/server"; do
      kill -0 "$server"
      sleep 0.02
    done
    RDMAPMD_DEVICE=roce,port=0,ip=198.51.100.2/24 run_client --eal "$eal" ./exit_connected 198.51.100.1 "$how"
    rm "$BATS_TEST_TMPDIR/server"
  done
}
