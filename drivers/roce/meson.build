sources = files(
  'device.cpp', 'frame_link.cpp', 'group.cpp', 'loans.cpp', 'mad_sender.cpp', 'medium.cpp', 'memory.cpp',
  'next_hops.cpp', 'qp.cpp', 'srq.cpp', 'stats.cpp', 'port/attached.cpp', 'port/ethdev.cpp', 'port/intake.cpp',
  'port/lane.cpp', 'port/link.cpp', 'port/medium.cpp', 'port/outlet.cpp', 'port/port.cpp', 'port/settings.cpp',
  'port/steering.cpp', 'share/guest.cpp', 'share/guests.cpp', 'shm/channel.cpp', 'shm/channels.cpp',
  'shm/descriptor.cpp', 'shm/directory.cpp', 'shm/link.cpp', 'shm/medium.cpp', 'shm/segment.cpp', 'shm/services.cpp',
  'xrc/handles.cpp', 'xrc/table.cpp', 'xrc/targets.cpp')
