rdmacm_sources = files('address_info.cpp', 'connection.cpp', 'events.cpp', 'exit.cpp', 'id.cpp', 'multicast.cpp',
  'queues.cpp', 'route.cpp')
