rdmacm_sources = files('address_info.cpp', 'connection.cpp', 'events.cpp', 'id.cpp', 'multicast.cpp', 'queues.cpp')
