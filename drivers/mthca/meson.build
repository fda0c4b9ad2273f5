sources = files(
  'device.cpp', 'send_queue.cpp', 'base/hca.cpp', 'base/queue_pair.cpp')
