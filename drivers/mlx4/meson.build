sources = files(
  'adapter.cpp', 'card_events.cpp', 'device.cpp', 'ethernet_services.cpp', 'group.cpp', 'send_queue.cpp',
  'settings.cpp', 'base/hca.cpp', 'base/port.cpp', 'base/hw_qp.cpp')
