#!/usr/bin/env bats
# testrdma, as scripts and people use it.

bats_require_minimum_version 1.5.0

eal=(--no-pci --no-huge --no-shconf -m 1024)

setup() {
  # The default is under /tmp/dpdk, which may belong to another user. EAL then prints errors.
  export RUNTIME_DIRECTORY=$BATS_TEST_TMPDIR
  PATH=$BUILD/app/testrdma:$PATH
  cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
  local pid
  for pid in ${server:-} ${client:-}; do
    if jobs -p | grep -qx "$pid"; then kill -KILL "$pid" || true; fi
  done
}

pair() { testrdma -l 0-1 "${eal[@]}" -- --pair "$@"; }

# usage: holds JQ-CONDITION OPTION...
holds() {
  pair --seconds 0.2 --json "${@:2}" | tee result.json
  jq -se "length == 1 and (.[0] | .errors == 0 and .msgs_per_s > 0 and ($1))" result.json
}

# usage: refuses TEXT COMMAND...
refuses() {
  run -1 "${@:2}"
  echo "$output"
  [[ ${#lines[@]} == 1 && $output == *"$1"* ]]
}

@test "a stream's rates follow from what was received" {
  holds '(.gbit_per_s / (.messages * 100 * 8e-9 / .seconds) - 1 | fabs) < 1e-6' \
    --mode stream --size 100 --qps 7 --verify
}

@test "pingpong gives a mean and ordered percentiles" {
  holds '.one_way_us > 0 and (.latency_us | .p50 <= .p99 and .p99 <= .max)' --mode pingpong --qps 3 --verify
}

@test "empty, odd and large messages arrive whole" {
  for size in 0 1 4097 3000001; do holds ".size == $size" --size "$size" --qps 2 --verify; done
}

@test "the demo's workload runs, and so do a thousand connections on a small SRQ" {
  holds '.mempool' --qps 64 --mempool --verify
  holds '.qps == 1000' --qps 1000 --srq-size 16 --verify
}

@test "XRC streams and echoes, also with loss" {
  holds '.xrc' --xrc --qps 5 --mempool --verify
  holds '.one_way_us > 0' --xrc --mode pingpong --qps 3 --verify
  holds '.retransmits > 0' --xrc --size 9000 --qps 4 --verify --loss 0.01 --seconds 1
}

@test "writes, reads and atomics are checked, also with loss" {
  for mode in write read; do
    holds ".mode == \"$mode\"" --mode $mode
    for size in 0 100 70001; do holds true --mode $mode --size $size --qps 3 --verify --seconds 0.05; done
    holds '.retransmits > 0' --mode $mode --size 9000 --verify --loss 0.02 --iterations 2000 --seconds 60
  done
  holds '.size == 8' --mode atomic --qps 3 --verify
  holds '.latency_us.p50 > 0 and .depth == 1' --mode read --depth 1
}

@test "UC and UD count what they lose" {
  for type in --uc --ud; do
    holds '.lost == 0 and .messages == 900' $type --qps 3 --iterations 300 --verify --mempool --seconds 60
    holds '.lost > 0 and .messages + .lost == 900' $type --iterations 900 --verify --loss 0.1 --seconds 60
    holds '.lost > 0 and .messages > 10' $type --mode pingpong --iterations 100 --loss 0.1 --seconds 60
  done
  holds '.uc' --uc --mode write
  run -1 pair --ud --loss 1 --seconds 0.1
  refuses 'a datagram holds one MTU, which is 4096' pair --ud --size 5K
  refuses 'UD has only sends' pair --ud --mode write
}

@test "a run of so many iterations has exactly those, in each mode and at each depth" {
  for mode in stream pingpong write read atomic; do
    holds '.messages == 3 * 1001' --mode $mode --qps 3 --iterations 1001 --verify --seconds 60
  done
  for depth in 1 3 50 1000; do
    holds '.messages == 2 * 2 * 777' --qps 2 --iterations 777 --depth $depth --bidirectional --verify --seconds 60
  done
  holds '.messages == 2 * 777' --mode write --iterations 777 --bidirectional --verify --seconds 60
  pair --iterations 5 | grep '^received  *5 messages'
}

@test "the connection manager connects the QPs, on a port and in shared memory" {
  holds '.cm' --cm --qps 50 --verify
  holds '.cm' --cm --qps 5 --mode read --verify --device "shm,name=cm$$"
}

@test "a sweep has a row for each size" {
  pair --size 1K:5k --iterations 10 --json | jq -e '.errors == 0 and (.sweep | map([.size, .messages])) ==
    [[1024, 10], [2048, 10], [4096, 10], [5120, 10]]'
  run -0 pair --size 0:2 --seconds 0.02 --mode pingpong
  [[ $(awk '/bytes/ { rows = 1; next } rows { print $1 }' <<<"$output" | xargs) == '0 1 2' ]]
  run -1 --separate-stderr pair --ud --size 4K:8K --iterations 10 --json
  jq -e '(.sweep | length) == 1 and (.error | test("one MTU"))' <<<"$output"
  refuses 'ends before it starts' pair --size 8:4
  refuses '"4G" is not a number' pair --size 4G
}

@test "all lcores are used, as far as there are connections" {
  local six=(testrdma --lcores '(0-5)@(0-1)' "${eal[@]}" -- --pair --json --verify --iterations 200)
  "${six[@]}" | jq -e '.lcores == 3 and .qps == 3 and .messages == 600 and .errors == 0'
  "${six[@]}" --qps 8 --cm --mode write | jq -e '.lcores == 3 and .messages == 1600 and .errors == 0'
  "${six[@]}" --qps 2 --xrc --device "shm,name=six$$" | jq -e '.lcores == 2 and .messages == 400 and .errors == 0'
}

@test "with --json an error in the set-up is an object too" {
  for wrong in --colour --qps=0 --device=$'\xff' --size=2000000000; do
    run -1 --separate-stderr pair --json "$wrong"
    jq -se 'length == 1 and .[0].errors == 1 and (.[0].error | length > 0)' <<<"$output"
  done
}

@test "lost frames are counted and sent again" {
  holds '.messages > 100 and .retransmits < .messages / 10' --size 9000 --verify --reorder 0.05 --seconds 0.3
  holds '.retransmits > 0 and .drops.injected_loss > 0' --size 9000 --qps 4 --verify --loss 0.01 --seconds 1
}

@test "a run that loses everything fails" {
  run -1 --separate-stderr pair --seconds 0.2 --loss 1 --json
  jq -e '.errors > 0 and .messages == 0' <<<"$output"
}

@test "without --json there is a table and a summary" {
  run -0 pair --seconds 0.2
  [[ $output == *"M messages/s"*"latency, us"*"p99"*"errors        0" ]]
}

@test "Wireshark decodes the capture" {
  holds true --mode pingpong --size 5000 --seconds 0.02 --pcap 'a file.pcap'
  # On a busy machine, the requester may probe for a late ACK with a zero-length RDMA write.
  local probe='infiniband.bth.opcode == 10 && infiniband.reth.dmalen == 0 && !_ws.malformed'
  tshark -r 'a file.pcap' -c 400 -n --disable-protocol rpcordma -Y "!arp && !($probe)" -T fields \
    -e infiniband.bth.opcode -e _ws.malformed | sort -u | xargs >opcodes
  [[ $(<opcodes) == "0 17 2" ]]
}

@test "a server and a client run as two processes" {
  local memif=net_memif0,socket=/rdmapmd-test-$$ port=$((20000 + $$ % 10000))
  mkfifo waiting
  timeout 60 testrdma -l 0 "${eal[@]}" --vdev "$memif,role=server" -- --server --listen 127.0.0.1 \
    --tcp-port "$port" --device roce,port=0,ip=192.0.2.1/24 --json >server.json 2>waiting 3>&- &
  exec 5<waiting
  grep -qm1 Waiting <&5
  testrdma -l 1 "${eal[@]}" --vdev "$memif" -- --client 127.0.0.1 --tcp-port "$port" \
    --device roce,port=0,ip=192.0.2.2/24 --size 3000 --qps 4 --verify --seconds 0.3 --json >client.json
  wait $!
  jq -se '.[0].messages > 0 and .[0].messages == .[1].messages and all(.errors == 0)' server.json client.json
}

# usage: start_end LCORE NAME OPTION...   in the background, on shared memory, with its output in NAME.out and NAME.err
start_end() {
  testrdma -l "$1" "${eal[@]}" -- --device "shm,name=ends$$" --tcp-port $((20000 + $$ % 10000)) "${@:3}" \
    >"$2.out" 2>"$2.err" <&0 3>&- &
}
start_server() {
  start_end 0 server --server --listen 127.0.0.1 "$@"
  server=$!
  await Waiting server.err
}
start_client() {
  start_end 1 client --client 127.0.0.1 "$@"
  client=$!
}
# Starts a client that streams until the test ends it.
start_streaming_client() {
  mkfifo commands
  exec 5<>commands
  start_client -i "$@" <commands
  printf 'start\nshow stats\n' >&5
  await received client.out
}

# usage: await TEXT FILE
await() {
  local deadline=$((SECONDS + 60))
  until grep -qs "$1" "$2"; do ((SECONDS < deadline)) && sleep 0.02 || return; done
}

# usage: ends PID STATUS
ends() {
  local status=0
  timeout 30 tail -s 0.02 --pid "$1" -f /dev/null
  wait "$1" || status=$?
  tail ./*.err
  ((status == $2))
}

@test "a server with --keep outlives clients that succeed, fail and are killed" {
  start_server --keep --json
  start_client --mode read --iterations 100
  ends "$client" 0
  start_client --size 2000000000
  ends "$client" 1
  start_streaming_client
  kill -KILL "$client"
  await 'the client has gone' server.err
  start_client --iterations 7 --bidirectional
  ends "$client" 0
  await '"iterations":7' server.out
  kill -TERM "$server"
  ends "$server" 0
  jq -se 'map(.errors) == [0, 1, 1, 0] and .[0].messages == 100 and .[3].messages == 14' server.out
}

@test "a client gives up on a server that is stopped" {
  start_server
  kill -STOP "$server"
  start_client --patience 1
  ends "$client" 1
  grep 'the server does not answer' client.err
}

@test "SIGTERM ends a client whose server is stopped in a run" {
  start_server
  start_streaming_client --patience 1000
  kill -STOP "$server"
  kill -TERM "$client"
  ends "$client" 1
  grep 'the server does not answer' client.err
  kill -CONT "$server"
  ends "$server" 1
}

@test "a server fails when its client is killed, and still gives its summary" {
  start_server --json
  start_streaming_client
  kill -KILL "$client"
  ends "$server" 1
  jq -e '.errors > 0 and (.error | test("the client has gone"))' server.out
}

@test "a server waits for a client that is idle, but not for one that is stopped" {
  start_server --patience 2
  start_streaming_client
  sleep 2.5
  kill -0 "$server"
  kill -STOP "$client"
  ends "$server" 1
  grep 'the client does not answer' server.err
}

@test "a server fails when its client does, with the client's reason" {
  start_server
  start_client --size 2000000000
  ends "$client" 1
  ends "$server" 1
  grep 'the client failed: no memory' server.err
}

@test "SIGTERM at the prompt ends the run with its summary, and both ends succeed" {
  start_server
  start_streaming_client
  kill -TERM "$client"
  ends "$client" 0
  ends "$server" 0
  [[ $(grep -c '^errors  *0' client.out) == 2 ]]
}

@test "SIGTERM ends a process that is stuck on a pipe" {
  mkfifo unread
  testrdma -l 0-1 "${eal[@]}" -- --pair --pcap unread --patience 1 2>client.err 3>&- &
  client=$!
  await '^Name:.testrdma' "/proc/$client/status"      # until then, the handlers are the shell's
  await 'SigCgt.*[4-7c-f]...$' "/proc/$client/status" # the handler of SIGTERM is there
  kill -TERM "$client"
  ends "$client" 1
  grep 'could not finish in time' client.err
}

@test "SIGTERM ends a wait for frames that are lost" {
  mkfifo commands
  exec 5<>commands
  testrdma -l 0-1 "${eal[@]}" -- --pair --loss 1 --timeout 31 -i <commands >client.out 2>client.err 3>&- &
  client=$!
  printf 'start\nsleep 100\nshow stats\nstop\n' >&5
  await received client.out
  kill -TERM "$client"
  ends "$client" 1
  grep 'were sent, and 0 arrived' client.err
}

@test "telemetry and the prompt say why a QP has failed" {
  mkfifo commands
  exec 5<>commands
  testrdma -l 0-1 --no-pci --no-huge -m 256 --file-prefix failed -- --pair --loss 1 -i <commands >client.out 2>client.err 3>&- &
  client=$!
  printf 'start\nsleep 500\nstop\nshow qp\n' >&5
  await 'failed at its send with PSN .*ARP' client.out
  local number
  number=$(awk '/failed at/ { print $2 }' client.out)
  echo "/rdma/qp,0,$((number))" | dpdk-telemetry.py -f failed | tee reply
  jq -e '.["/rdma/qp"] | (.failed_at | test("its send with PSN")) and (.error | test("does not answer ARP"))' reply
}

@test "an option that would have no effect is refused" {
  local option
  for option in --mode=stream --size=1 --qps=2 --burst=1 --srq-size=1 --timeout=1 --seconds=1 --verify --mempool --xrc --uc --cm --depth=1; do
    refuses "${option%=*} is for the client" testrdma "${eal[@]}" -- --server --device shm "$option"
  done
  refuses '--listen is for --server' testrdma "${eal[@]}" -- --client 127.0.0.1 --device shm --listen 127.0.0.1
  refuses '--keep is for --server' pair --keep
  refuses '--size has no use with atomics' pair --mode atomic --size 8
  refuses '--tcp-port is for --server and --client' pair --tcp-port 1
  refuses '--seconds has no use at the prompt' pair -i --seconds 1
  refuses '--pcap is empty' pair --pcap ''
  refuses '--qps has no use with --list' testrdma --list --qps 2
  refuses '--colour' testrdma --list --colour
  refuses 'starts no EAL' testrdma -l 0 -- --list
  refuses '"stray" is no option of EAL' testrdma -l 0-1 stray "${eal[@]}" -- --pair
  refuses 'need two devices' testrdma -l 0-1 "${eal[@]}" --vdev net_ring0 -- --loss 0.1 \
    --device roce,port=0,groups=2,ip=192.0.2.1/24
}

@test "the SRQ has the size that was given, and the summary says how many receives were chosen" {
  holds '.srq_size == 64' --size 1048576 --verify --seconds 0.05
  run -0 pair -i --size 1048576 --verify --srq-size 80 <<<'show srq'
  grep -E '^ +max_wr +80$' <<<"$output"
}

@test "output that cannot be written, and input that cannot be read, are errors" {
  refuses 'cannot write' bash -c 'testrdma --list --json >/dev/full'
  refuses 'line 1: cannot read it' pair -i </
}

@test "the prompt runs every command" {
  run -0 pair -i <<<'help
set mode pingpong
set mode stream
set size 200
set burst 8
set srq limit 1024
show device
show qp
start
sleep 200
show stats
stop
show srq
show xstats
quit'
  [[ $output == *"set srq limit N"*"::ffff:192.0.2.2"*RTS*received*rx_drop_icrc* ]]
  grep -E '^ +limit_events +1$' <<<"$output"
}

@test "the prompt shows the configuration, clears the statistics and exits" {
  run -0 pair -i <<<'set mode write
set size 4K
set depth 8
set iterations 100
show config
start
sleep 500
clear stats
stop
exit
no command'
  grep -E '^ +size +4096$' <<<"$output"
  grep -E '^ +depth +8$' <<<"$output"
  run -0 pair -i --iterations 1000000000 <<<$'start\nsleep 1000\nclear stats\nstop'
  grep -E '^received .* in 0\.[0-9]+ s' <<<"$output"
}

@test "a file of commands is read as people save it, and an error names its line" {
  printf '\xef\xbb\xbf# a comment\r\n\r\nset\tsize  9\r\nset size big\r\nshow srq' >commands
  run -1 pair -i <commands
  [[ $output == 'testrdma: line 4: "big" is not a number'*max_wr* ]]
}

@test "a file that holds no commands is refused at once, with its line" {
  refuses 'line 1: it is longer than 4096 bytes' pair -i </dev/zero
  iconv -t utf-16 <<<'show srq' >wide
  refuses 'line 1: it has a NUL byte: save the file as UTF-8' pair -i <wide
  printf '\n# first\rshow srq\r' >old
  refuses 'line 2: it has a carriage return' pair -i <old
}

@test "tab completes a command on a terminal" {
  run -0 script -qec "testrdma -l 0-1 ${eal[*]} -- --pair -i" /dev/null <<<$'sho\tde\t\nquit'
  [[ $output == *path_mtu* ]]
}

@test "a wrong argument gets one line" {
  refuses 'there is no --' testrdma --pair
  refuses 'give --pair, --server or --client' testrdma --
  refuses '--colour' pair --colour
  refuses 'give stream, pingpong, write, read or atomic' pair --mode $'a\nb'
  refuses 'qps is 0: give 1 to' pair --qps 0
  refuses '--size' pair --size -1
  refuses 'give a share from 0 to 1' pair --loss 2
  refuses 'give --pcap another file' pair --pcap missing/file
  refuses "correct EAL's options" testrdma --no-pci --colour -- --pair
}

@test "a missing port, lcore or server gets one line" {
  refuses 'no DPDK port "0"' testrdma -l 0 "${eal[@]}" -- --server --device roce,port=0,ip=192.0.2.1/24
  refuses '-l 0-1' testrdma -l 0 "${eal[@]}" -- --pair
  refuses 'start testrdma --server' testrdma -l 0 "${eal[@]}" --vdev net_ring0 -- --client 127.0.0.1 --tcp-port 1 \
    --patience 1 --device roce,port=0,ip=192.0.2.1/24
}

@test "too little memory gets one line" {
  refuses 'give EAL more' testrdma -l 0-1 --no-pci --no-huge --no-shconf -m 8 -- --pair
  refuses 'give EAL more' pair --size 2000000000
}

@test "one device serves both ends" {
  testrdma -l 0-1 "${eal[@]}" -- --device "shm,name=pair$$" --seconds 0.2 --verify --json | jq -e '.messages > 0'
  refuses 'need the software adapter' testrdma -l 0-1 "${eal[@]}" -- --device "shm,name=pair$$" --loss 0.1
}

# usage: fake_device ADDRESS CLASS VENDOR DEVICE [GROUP [DRIVER]]
fake_device() {
  export SYSFS_PCI_DEVICES=$PWD/devices
  mkdir -p "devices/$1"
  echo "$2" >"devices/$1/class"
  echo "$3" >"devices/$1/vendor"
  echo "$4" >"devices/$1/device"
  (($# < 5)) || { mkdir -p "groups/$5/devices/$1" && ln -s "$PWD/groups/$5" "devices/$1/iommu_group"; }
  (($# < 6)) || ln -s "$6" "devices/$1/driver"
}

@test "--list gives each obstacle with its remedy" {
  fake_device 0000:01:00.0 0x020000 0x15b3 0x1003
  fake_device 0000:02:00.0 0x028000 0x15b3 0x1007 7 mlx4_core
  fake_device 0000:03:00.0 0x020000 0x8086 0x10d3 99999 vfio-pci
  fake_device 0000:03:00.1 0x010802 0x8086 0x0953 99999 nvme
  run -0 testrdma --list
  [[ $output == *'0000:02:00.0  ConnectX-3 Pro (15b3:1007)  driver: mlx4_core  IOMMU group: 7'* ]]
  testrdma --list --json | jq -e '
    map(.obstacles | map(.reason + ": " + .fix)) | length == 3 and
    (.[0][0] | test("IOMMU is off.*intel_iommu=on")) and
    (.[1][0] | test("not bound.*echo 0000:02:00.0 > /sys/bus/pci/devices/0000:02:00.0/driver/unbind")) and
    (.[2][0] | test("shares IOMMU group 99999 with 0000:03:00.1.*0000:03:00.1/driver_override")) and
    (.[2][1] | test("may not open.*chown [0-9]+ /dev/vfio/99999"))'
}

@test "--list keeps a NIC with a bifurcated PMD on its kernel driver" {
  fake_device 0000:01:00.0 0x020000 0x15b3 0xa2d6 1 vfio-pci # a BlueField, which we have no driver for
  fake_device 0000:02:00.0 0x020000 0x15b3 0x1004 2 mlx4_core
  fake_device 0000:03:00.0 0x020000 0x1414 0x00ba # a virtual machine has no IOMMU, and this needs none
  fake_device 0000:04:00.0 0x020000 0x15b3 0x101d 4 mlx5_core
  mkdir devices/0000:04:00.0/infiniband_verbs
  testrdma --list --json | tee list.json
  jq -e 'map([.obstacles[] | select(.reason | test("hugepages|locked") | not) | .reason + ": " + .fix]) |
    map(length) == [1, 1, 1, 0] and
    (.[0][0] | test("not bound to mlx5_core.*modprobe -a mlx5_core mlx5_ib.*echo > .*driver_override.*unbind")) and
    (.[1][0] | test("no verbs device.*modprobe -a mlx4_en mlx4_ib ib_uverbs")) and
    (.[2][0] | test("not bound to mana")) and all(.[][]; test("vfio|iommu"; "i") | not)' list.json
  jq -e 'map(.devargs | split(",")[1]) == ["port=0000:01:00.0", "port=0", "port=0", "port=0000:04:00.0"]' list.json
  run -0 testrdma --list
  [[ $output == *'note: The mlx5 PMD needs mlx5_core and the real libibverbs, and not vfio-pci'*'note: rdmapmd-run replaces libibverbs'* ]]
}

@test "--list offers both ways to use an mlx5 function, first the one that it is bound for" {
  fake_device 0000:01:00.0 0x020000 0x15b3 0x101d 1 mlx5_core
  fake_device 0000:01:00.2 0x020000 0x15b3 0x101e 2 vfio-pci
  testrdma --list --json | jq -e '
    map([.devargs, .alternative.devargs] | map(split(",")[0])) == [["roce", "0000:01:00.0"], ["0000:01:00.2", "roce"]] and
    (.[0].alternative.obstacles[0].fix | test("echo vfio-pci")) and
    (.[1].alternative.obstacles[0].reason == "it is not bound to mlx5_core")'
  run -0 testrdma --list
  [[ $output == *'ConnectX-6 Dx (15b3:101d)'*'with the software adapter'*"with the card's own RDMA"*'not bound to vfio-pci'* ]]
}

@test "--list lets a NIC use VFIO's no-IOMMU mode, and refuses that for a card" {
  fake_device 0000:01:00.0 0x020000 0x1d0f 0xec20 0 ena
  fake_device 0000:02:00.0 0x028000 0x15b3 0x1007 1 vfio-pci
  echo vfio-noiommu | tee groups/{0,1}/name
  testrdma --list --json | jq -e '
    (.[0] | (.obstacles[0].reason | test("not bound to vfio-pci")) and (.notes[0] | test("no-IOMMU mode"))) and
    (.[1] | (.obstacles[0].reason | test("a card cannot use.*no-IOMMU mode")) and .notes == [])'
}

@test "a card that is not ready is refused with the remedy" {
  fake_device 0000:02:00.0 0x028000 0x15b3 0x1007 7 mlx4_core
  fake_device 0000:03:00.0 0x020000 0x8086 0x10d3 8 vfio-pci
  refuses 'not bound to vfio-pci. Run: sudo' testrdma -l 0-1 "${eal[@]}" -- --device 02:00.0
  refuses 'write roce,port=0000:03:00.0' testrdma -l 0-1 "${eal[@]}" -- --device 0000:03:00.0
  refuses 'no PCI device 0000:09:00.0' testrdma -l 0-1 "${eal[@]}" -- --device 0000:09:00.0
  refuses 'is no PCI address' testrdma -l 0-1 "${eal[@]}" -- --device a:b
}

@test "the first InfiniHosts are refused by name" {
  fake_device 0000:02:00.0 0x0c0600 0x15b3 0x5a44 7 vfio-pci
  fake_device 0000:03:00.0 0x0c0600 0x15b3 0x6278 8 vfio-pci
  fake_device 0000:04:00.0 0x0c0600 0x15b3 0x5e8c 9 ib_mthca
  refuses 'the InfiniHost is not supported' testrdma -l 0-1 "${eal[@]}" -- --device 02:00.0
  refuses 'in compatibility mode is not supported' testrdma -l 0-1 "${eal[@]}" -- --device 03:00.0
  run -0 testrdma --list
  [[ $output == *'InfiniHost III Lx (15b3:5e8c)  driver: ib_mthca'* ]]
}
