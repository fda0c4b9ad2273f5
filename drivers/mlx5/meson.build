sources = files(
  'adapter.cpp', 'async_eq.cpp', 'counters.cpp', 'device.cpp', 'ethernet_queues.cpp', 'ethernet_services.cpp', 'group.cpp', 'memory.cpp',
  'send_queue.cpp', 'base/capabilities.cpp', 'base/command_queue.cpp', 'base/eq.cpp', 'base/hca.cpp', 'base/health.cpp',
  'base/hw_cq.cpp', 'base/hw_qp.cpp', 'base/hw_srq.cpp', 'base/mkey.cpp', 'base/pages.cpp', 'base/port.cpp',
  'base/steering.cpp')
