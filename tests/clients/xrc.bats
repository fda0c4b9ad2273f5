#!/usr/bin/env bats
# XRC programs, and several programs behind one port.
# shellcheck source=tests/clients/clients.bash
source "$BATS_TEST_DIRNAME/clients.bash"

owner=(--eal '--no-pci --no-huge --no-shconf -m 256 --vdev net_null0,no-rx=1' --device 'roce,port=0,ip=198.51.100.1/24,share=lan')
joined=(--device 'shm,join=lan')

@test "ibv_xsrq_pingpong with one client" {
  run_pair ibv_xsrq_pingpong -n 1000
  [[ $output == *success* && $server_output == *success* ]]
  run_pair ibv_xsrq_pingpong -n 1000 -e -g 0 -s 10000
}

@test "ibv_xsrq_pingpong with three clients" {
  local others=() other
  start_server ibv_xsrq_pingpong -c 3 -n 1000 -e
  for _ in 1 2; do
    on_facade ibv_xsrq_pingpong -n 1000 -e localhost 3>&- &
    others+=($!)
  done
  run_client ibv_xsrq_pingpong -n 1000 -e localhost
  for other in "${others[@]}"; do wait "$other"; done
  [[ $server_output == *success* ]]
}

@test "rdma_xserver and rdma_xclient, whose frames tshark decodes" {
  start_server rdma_xserver -c x
  run_client --pcap xrc.pcap rdma_xclient -c x -s 127.0.0.1
  [[ $output == *'end 0'* && $server_output == *'end 0'* ]]
  run -0 tshark -r xrc.pcap -V
  [[ $output == *'(XRC) - SEND Only'*'(XRC) - Acknowledge'* && $output != *Malformed* ]]
}

@test "perftest with -c XRC" {
  local program
  for program in ib_{send,write,read,atomic}_{bw,lat} 'ib_send_bw -b' 'ib_write_bw -q 4'; do
    read -ra program <<<"$program"
    run_pair "${program[@]}" -c XRC -F -n 200
    grep -qE '^ [0-9]+ +[28]00 ' <<<"$output"
  done
}

@test "a program for OFED 1.x builds with only its flags changed, and moves data between processes" {
  local flags
  PKG_CONFIG_PATH=$(dirname "$(find "$SCRATCH" -name rdmapmd-ofed.pc)")
  export PKG_CONFIG_PATH
  read -ra flags <<<"$(pkg-config --cflags --libs rdmapmd-ofed)"
  cc -Wall -Werror "$BATS_TEST_DIRNAME/ofed_xrc.c" "${flags[@]}" -Wl,-rpath,"$(pkg-config --variable=libdir rdmapmd-ofed)" -o old
  for mode in processes threads; do
    on_facade ./old $mode >out 2>log
    [[ $(<out) == 'received: an old message' ]]
    # The program also sends to an SRQ that is gone, and both ends log why that fails.
    [[ $(grep -c 'has failed at .*the XRC domain has no SRQ with that number' log) == 2 ]]
  done
}

@test "programs join the port of another, and see it go down when that is killed" {
  "${as_user[@]}" rdmapmd-run "${owner[@]}" stdbuf -oL ibv_asyncwatch >owner.out 2>&1 3>&- &
  helper=$!
  until grep -q 'event FD' owner.out; do kill -0 "$helper"; sleep 0.05; done
  for program in ibv_{rc,uc,ud,xsrq}_pingpong; do
    start_server "${joined[@]}" "$program" -g 0 -n 100 -s 1000 -e
    run_client "${joined[@]}" "$program" -g 0 -n 100 -s 1000 -e localhost
  done
  start_server "${joined[@]}" rping -s -V -C 10
  run_client "${joined[@]}" rping -c -V -C 10 -a 198.51.100.1

  "${as_user[@]}" rdmapmd-run "${joined[@]}" stdbuf -oL ibv_asyncwatch >joined.out 2>&1 3>&- &
  server=$!
  until grep -q 'event FD' joined.out; do kill -0 "$server"; sleep 0.05; done
  kill -KILL "$helper"
  helper=''
  timeout 60 sh -c 'until grep -q IBV_EVENT_PORT_ERR joined.out; do sleep 0.05; done'
  run -125 on_facade "${joined[@]}" true
  [[ $output == *'no process of this user shares a port as "lan"'* ]]
}
