sources = files(
  'addressing.cpp', 'event_router.cpp', 'neighbours.cpp', 'port_services.cpp', 'qp1.cpp', 'roce_port.cpp',
  'roce_services.cpp')
