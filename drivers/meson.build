driver_headers = include_directories('.')

drivers = []
foreach name, sources : {
  'common': files('registry.cpp', 'common/addressing.cpp', 'common/neighbours.cpp'),
  'cxgb4': files(
    'cxgb4/connection.cpp', 'cxgb4/connection_start.cpp', 'cxgb4/connections.cpp', 'cxgb4/cq.cpp', 'cxgb4/device.cpp',
    'cxgb4/endpoint.cpp', 'cxgb4/group.cpp', 'cxgb4/memory.cpp', 'cxgb4/mpa.cpp', 'cxgb4/network.cpp', 'cxgb4/qp.cpp',
    'cxgb4/send_queue.cpp', 'cxgb4/srq.cpp',
    'cxgb4/base/chip.cpp', 'cxgb4/base/control.cpp', 'cxgb4/base/hca.cpp', 'cxgb4/base/offload.cpp',
    'cxgb4/base/port.cpp', 'cxgb4/base/queues.cpp', 'cxgb4/base/region.cpp', 'cxgb4/base/rings.cpp'),
  'mlx4': files(
    'mlx4/cq.cpp', 'mlx4/device.cpp', 'mlx4/event_router.cpp', 'mlx4/group.cpp', 'mlx4/management.cpp',
    'mlx4/memory.cpp', 'mlx4/qp.cpp', 'mlx4/qp_context.cpp', 'mlx4/qp_states.cpp',
    'mlx4/raw_qp.cpp', 'mlx4/send_queue.cpp', 'mlx4/services.cpp', 'mlx4/settings.cpp', 'mlx4/srq.cpp',
    'mlx4/xrc.cpp', 'mlx4/base/chip.cpp', 'mlx4/base/commands.cpp', 'mlx4/base/completion_ring.cpp',
    'mlx4/base/context_memory.cpp', 'mlx4/base/firmware.cpp', 'mlx4/base/hca.cpp', 'mlx4/base/port.cpp',
    'mlx4/base/queue_pair.cpp', 'mlx4/base/steering.cpp', 'mlx4/base/translation.cpp'),
  'roce': files(
    'roce/device.cpp', 'roce/frame_link.cpp', 'roce/group.cpp', 'roce/management.cpp', 'roce/medium.cpp',
    'roce/memory.cpp', 'roce/neighbours.cpp', 'roce/qp.cpp', 'roce/srq.cpp', 'roce/stats.cpp',
    'roce/loans.cpp', 'roce/port/attached.cpp', 'roce/port/intake.cpp', 'roce/port/lane.cpp', 'roce/port/link.cpp',
    'roce/port/medium.cpp', 'roce/port/outlet.cpp', 'roce/port/port.cpp', 'roce/port/steering.cpp',
    'roce/port/settings.cpp', 'roce/share/guest.cpp', 'roce/share/guests.cpp', 'roce/shm/channel.cpp',
    'roce/shm/channels.cpp', 'roce/shm/descriptor.cpp', 'roce/shm/directory.cpp', 'roce/shm/link.cpp',
    'roce/shm/medium.cpp', 'roce/shm/segment.cpp', 'roce/xrc/handles.cpp', 'roce/xrc/table.cpp',
    'roce/xrc/targets.cpp'),
}
  drivers += static_library(name, sources,
    include_directories: driver_headers, dependencies: [rdmadev, transport, cm, pci], kwargs: internal)
endforeach
