sources = files(
  'adapter.cpp', 'cq.cpp', 'device.cpp', 'event_router.cpp', 'group.cpp', 'memory.cpp', 'qp.cpp', 'qp_states.cpp',
  'raw_qp.cpp', 'send_queue.cpp', 'srq.cpp', 'subnet_services.cpp', 'base/chip.cpp', 'base/commands.cpp',
  'base/completion_ring.cpp', 'base/context_memory.cpp', 'base/firmware.cpp', 'base/hca.cpp',
  'base/infiniband_port.cpp', 'base/qp_change.cpp', 'base/queue_pair.cpp', 'base/steering.cpp',
  'base/translation.cpp')
