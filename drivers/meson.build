driver_headers = include_directories('.')

drivers_lib = static_library('drivers',
  'registry.cpp',
  'roce/device.cpp', 'roce/group.cpp', 'roce/link.cpp', 'roce/memory.cpp', 'roce/neighbours.cpp',
  'roce/port.cpp', 'roce/qp.cpp', 'roce/settings.cpp', 'roce/srq.cpp', 'roce/stats.cpp',
  include_directories: driver_headers, dependencies: [rdmadev, transport], kwargs: internal)
