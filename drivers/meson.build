driver_headers = include_directories('.')

drivers_lib = static_library('drivers',
  'registry.cpp', 'common/addressing.cpp',
  'roce/device.cpp', 'roce/group.cpp', 'roce/management.cpp', 'roce/medium.cpp', 'roce/memory.cpp', 'roce/qp.cpp',
  'roce/srq.cpp', 'roce/stats.cpp',
  'roce/port/link.cpp', 'roce/port/medium.cpp', 'roce/port/neighbours.cpp', 'roce/port/port.cpp',
  'roce/port/queue.cpp', 'roce/port/settings.cpp',
  'roce/shm/channel.cpp', 'roce/shm/descriptor.cpp', 'roce/shm/directory.cpp', 'roce/shm/link.cpp',
  'roce/shm/medium.cpp',
  include_directories: driver_headers, dependencies: [rdmadev, transport, cm, pci], kwargs: internal)
