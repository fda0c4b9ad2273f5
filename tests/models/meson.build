# UBSan's checks in a model would only slow the fuzzers.
model_args = get_option('fuzzers') ? '-fno-sanitize=undefined' : []
models = []
foreach name, sources : {
  'connectx3': files(
    'cards.cpp', 'function.cpp', 'ordering.cpp', 'profile.cpp',
    'connectx3/capabilities.cpp', 'connectx3/card.cpp', 'connectx3/ethernet_port.cpp', 'connectx3/hca.cpp',
    'connectx3/qp.cpp'),
  'connectx4': files(
    'connectx4/buffer.cpp', 'connectx4/capabilities.cpp', 'connectx4/card.cpp', 'connectx4/command_queue.cpp',
    'connectx4/counters.cpp', 'connectx4/cq.cpp', 'connectx4/eq.cpp', 'connectx4/ethernet.cpp',
    'connectx4/firmware.cpp', 'connectx4/hca.cpp', 'connectx4/hca_cap.cpp', 'connectx4/hca_traffic.cpp',
    'connectx4/ip_packet.cpp', 'connectx4/mkeys.cpp', 'connectx4/pages.cpp', 'connectx4/port.cpp',
    'connectx4/port_registers.cpp', 'connectx4/qp.cpp', 'connectx4/qp_modify.cpp', 'connectx4/qp_receive.cpp',
    'connectx4/qp_send.cpp', 'connectx4/receive_queue.cpp', 'connectx4/send_queue.cpp', 'connectx4/steering.cpp'),
  'infinihost3': files(
    'infinihost3/capabilities.cpp', 'infinihost3/card.cpp', 'infinihost3/hca.cpp', 'infinihost3/qp.cpp'),
  'mellanox': files(
    'subnet_manager.cpp',
    'mellanox/card.cpp', 'mellanox/connection.cpp', 'mellanox/firmware.cpp', 'mellanox/hca.cpp',
    'mellanox/hca_commands.cpp', 'mellanox/hca_traffic.cpp', 'mellanox/infiniband_port.cpp', 'mellanox/mpt.cpp',
    'mellanox/icm.cpp', 'mellanox/qp.cpp', 'mellanox/qp_receive.cpp', 'mellanox/qp_send.cpp',
    'mellanox/queues.cpp', 'mellanox/roce.cpp', 'mellanox/subnet_agent.cpp', 'mellanox/transport_qp.cpp'),
  't6': files(
    't6/capabilities.cpp', 't6/card.cpp', 't6/firmware.cpp', 't6/hma.cpp', 't6/mailbox.cpp',
    't6/tpt.cpp', 't6/offload.cpp', 't6/offload_requests.cpp', 't6/port.cpp',
    't6/sge.cpp', 't6/registers.cpp', 't6/resources.cpp', 't6/stream.cpp', 't6/stream_receive.cpp',
    't6/stream_send.cpp', 't6/tcp.cpp'),
}
  models += static_library(name, sources, include_directories: '..', dependencies: [transport, isal],
    cpp_args: model_args, override_options: 'optimization=1', build_by_default: false)
endforeach
models = declare_dependency(link_with: models, include_directories: '..', dependencies: transport)

# The front end for this process, in place of VFIO.
rack = declare_dependency(
  link_with: static_library('rack', 'rack.cpp', dependencies: models, override_options: 'optimization=1',
    build_by_default: false),
  dependencies: models)

late_free = shared_module('late_free', 'qemu/late_free.cpp', override_options: 'b_sanitize=none',
  build_by_default: false)
with_models = executable('with_models', 'qemu/machine.cpp', 'qemu/main.cpp', 'qemu/slot.cpp',
  cpp_args: '-DRDMAPMD_LATE_FREE="@0@"'.format(late_free.full_path()), link_depends: late_free,
  dependencies: models, override_options: 'optimization=1', build_by_default: not get_option('tests').disabled())
