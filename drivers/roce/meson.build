sources = files(
  'device.cpp', 'frame_link.cpp', 'group.cpp', 'extbuf_refs.cpp', 'mad_sender.cpp', 'medium.cpp', 'memory.cpp',
  'next_hops.cpp', 'qp.cpp', 'srq.cpp', 'stats.cpp', 'port/zero_copy.cpp', 'port/ethdev.cpp', 'port/rx_queue.cpp',
  'port/queue_pools.cpp', 'port/link.cpp', 'port/medium.cpp', 'port/tx_queue.cpp', 'port/port.cpp', 'port/settings.cpp',
  'port/flow_rules.cpp', 'share/join.cpp', 'share/joined_processes.cpp', 'shm/channel.cpp', 'shm/channels.cpp',
  'shm/file_descriptor.cpp', 'shm/directory.cpp', 'shm/link.cpp', 'shm/medium.cpp', 'shm/segment.cpp', 'shm/port_space.cpp',
  'xrc/handles.cpp', 'xrc/table.cpp', 'xrc/targets.cpp')
