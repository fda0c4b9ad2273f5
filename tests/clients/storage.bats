#!/usr/bin/env bats
# Debian's tgt as an iSER target, and libiscsi as its initiator.
# shellcheck source=tests/clients/clients.bash
source "$BATS_TEST_DIRNAME/clients.bash"

target=iqn.2001-04.com.example:disk initiator=iqn.2001-04.com.example:host

admin() { "${as_user[@]}" tgtadm --lld iser "$@"; }

# Starts a target whose one LUN is the file `disk`. Over iSER, tgt must allow an initiator both by address and by name.
start_target() {
  export TGT_IPC_SOCKET=$SCRATCH/tgt
  head -c 8M /dev/urandom | "${as_user[@]}" tee disk >/dev/null
  start_server tgtd --foreground
  until admin --op show --mode system >/dev/null; do
    kill -0 "$server"
    sleep 0.02
  done
  admin --op new --mode target --tid 1 --targetname $target
  admin --op new --mode logicalunit --tid 1 --lun 1 --backing-store "$PWD/disk"
  admin --op bind --mode target --tid 1 --initiator-address ALL
  admin --op bind --mode target --tid 1 --initiator-name $initiator
}

# Runs one of libiscsi's tests, which transfers every length from 1 to 256 blocks.
# usage: scsi_test HOST TEST
scsi_test() {
  # libiscsi 1.19 expects zeros from malloc. Meson sets MALLOC_PERTURB_ to fill blocks with garbage, and 255 gives
  # zeros.
  local -x MALLOC_PERTURB_=255
  run -0 on_facade iscsi-test-cu --initiator-name $initiator --dataloss --fail --test "SCSI.$2" "iser://$1/$target/1"
  echo "$output"
  grep -qE '^ +tests +1 +1 +1 +0 ' <<<"$output"
  grep -qE '^ +asserts +[0-9]{3,} ' <<<"$output"
}

@test "tgt serves blocks to libiscsi over iSER, on IPv4 and IPv6" {
  start_target
  # The initiator reads blocks and sends them back, and the target compares them with its disk.
  scsi_test 192.0.2.1 Verify10.Simple
  scsi_test '[2001:db8::1]' Write10.Simple
  cmp -n 128K disk <(tr '\0' '\246' </dev/zero)
}
