driver_headers = include_directories('.')

drivers = []
foreach name, sources : {
  'common': files('registry.cpp', 'common/addressing.cpp', 'common/neighbours.cpp', 'common/qp1.cpp'),
  'cxgb4': files(
    'cxgb4/connection.cpp', 'cxgb4/connection_start.cpp', 'cxgb4/connections.cpp', 'cxgb4/cq.cpp', 'cxgb4/device.cpp',
    'cxgb4/endpoint.cpp', 'cxgb4/group.cpp', 'cxgb4/memory.cpp', 'cxgb4/mpa.cpp', 'cxgb4/network.cpp', 'cxgb4/qp.cpp',
    'cxgb4/send_queue.cpp', 'cxgb4/srq.cpp',
    'cxgb4/base/chip.cpp', 'cxgb4/base/control.cpp', 'cxgb4/base/hca.cpp', 'cxgb4/base/offload.cpp',
    'cxgb4/base/port.cpp', 'cxgb4/base/queues.cpp', 'cxgb4/base/region.cpp', 'cxgb4/base/rings.cpp'),
  'mellanox': files(
    'common/mellanox/adapter.cpp', 'common/mellanox/cq.cpp', 'common/mellanox/device.cpp',
    'common/mellanox/event_router.cpp', 'common/mellanox/group.cpp',
    'common/mellanox/memory.cpp', 'common/mellanox/qp.cpp', 'common/mellanox/qp_states.cpp',
    'common/mellanox/raw_qp.cpp', 'common/mellanox/send_queue.cpp', 'common/mellanox/srq.cpp',
    'common/mellanox/subnet_services.cpp', 'common/mellanox/base/chip.cpp', 'common/mellanox/base/commands.cpp',
    'common/mellanox/base/completion_ring.cpp', 'common/mellanox/base/context_memory.cpp',
    'common/mellanox/base/firmware.cpp', 'common/mellanox/base/hca.cpp', 'common/mellanox/base/infiniband_port.cpp',
    'common/mellanox/base/qp_change.cpp', 'common/mellanox/base/queue_pair.cpp',
    'common/mellanox/base/steering.cpp', 'common/mellanox/base/translation.cpp'),
  'mlx4': files(
    'mlx4/adapter.cpp', 'mlx4/device.cpp', 'mlx4/ethernet_services.cpp', 'mlx4/group.cpp', 'mlx4/send_queue.cpp',
    'mlx4/settings.cpp', 'mlx4/xrc.cpp', 'mlx4/base/hca.cpp', 'mlx4/base/port.cpp', 'mlx4/base/queue_pair.cpp'),
  'mthca': files(
    'mthca/device.cpp', 'mthca/send_queue.cpp', 'mthca/base/hca.cpp', 'mthca/base/queue_pair.cpp'),
  'roce': files(
    'roce/device.cpp', 'roce/frame_link.cpp', 'roce/group.cpp', 'roce/mad_sender.cpp', 'roce/medium.cpp',
    'roce/memory.cpp', 'roce/next_hops.cpp', 'roce/qp.cpp', 'roce/srq.cpp', 'roce/stats.cpp',
    'roce/loans.cpp', 'roce/port/attached.cpp', 'roce/port/intake.cpp', 'roce/port/lane.cpp', 'roce/port/link.cpp',
    'roce/port/medium.cpp', 'roce/port/outlet.cpp', 'roce/port/port.cpp', 'roce/port/steering.cpp',
    'roce/port/ethdev.cpp', 'roce/port/settings.cpp',
    'roce/share/guest.cpp', 'roce/share/guests.cpp', 'roce/shm/channel.cpp',
    'roce/shm/channels.cpp', 'roce/shm/descriptor.cpp', 'roce/shm/directory.cpp', 'roce/shm/link.cpp',
    'roce/shm/medium.cpp', 'roce/shm/segment.cpp', 'roce/shm/services.cpp',
    'roce/xrc/handles.cpp', 'roce/xrc/table.cpp',
    'roce/xrc/targets.cpp'),
}
  drivers += static_library(name, sources,
    include_directories: driver_headers, dependencies: [rdmadev, transport, cm, pci], kwargs: internal)
endforeach
