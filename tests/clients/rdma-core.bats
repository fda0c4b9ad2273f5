#!/usr/bin/env bats
# rdma-core's own programs.
# shellcheck source=tests/clients/clients.bash
source "$BATS_TEST_DIRNAME/clients.bash"

pingpongs() {
  local options
  for options in '' -e '-g 0' '-e -g 0'; do
    read -ra options <<<"$options"
    run_pair "ibv_$1_pingpong" -c "${options[@]}"
    [[ $output == *'1000 iters in'* && $server_output != *invalid* ]]
  done
}

@test "ibv_devinfo shows an active port with a GID" {
  run -0 on_facade ibv_devinfo -v
  [[ $output == *rdmapmd0*PORT_ACTIVE*'::ffff:127.0.0.1, RoCE v2'* ]]
}

@test "ibv_asyncwatch waits for events" {
  run -124 "${as_user[@]}" timeout 2 rdmapmd-run ibv_asyncwatch
  [[ $output == 'rdmapmd0: async event FD '* ]]
}

@test "ibv_rc_pingpong" { pingpongs rc; }
@test "ibv_uc_pingpong" { pingpongs uc; }
@test "ibv_ud_pingpong" { pingpongs ud; }
@test "ibv_srq_pingpong" { pingpongs srq; }

@test "ibv_rc_pingpong with the ibv_wr calls, with device memory, and with timestamps" {
  run_pair ibv_rc_pingpong -N
  run_pair ibv_rc_pingpong -j
  run_pair ibv_rc_pingpong -t
  [[ $output == *'Average receive completion clock cycles'* ]]
}

@test "rping checks its data, over IPv4 and IPv6" {
  start_server rping -s -V -C 200
  run_client rping -c -V -v -C 200 -a 127.0.0.1
  [[ $output == *rdma-ping-199* ]]
  start_server rping -s -V -C 10 -S 10000 -a ::
  run_client rping -c -V -C 10 -S 10000 -a ::1
}

@test "rping with a QP of its own" {
  start_server rping -s -V -C 10 -q
  run_client rping -c -V -C 10 -q -a 127.0.0.1
}

@test "ucmatose, also when it migrates its ids" {
  start_server ucmatose -c 20 -m
  run_client ucmatose -c 20 -m -s 192.0.2.1
  [[ $output == *'data transfers complete'* ]]
}

@test "udaddy" {
  start_server udaddy -c 4
  run_client udaddy -c 4 -s 127.0.0.1
  [[ $output == *'data transfers complete'* ]]
}

@test "mckey" {
  start_server mckey -m 239.1.2.3 -b 127.0.0.1
  run_client mckey -m 239.1.2.3 -b 127.0.0.1 -s
  [[ $server_output == *'data transfers complete'* ]]
}

@test "rdma_server and rdma_client" {
  start_server rdma_server
  run_client rdma_client
  [[ $output == *'end 0' ]]
}
