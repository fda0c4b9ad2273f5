sources = files(
  'device.cpp', 'send_queue.cpp', 'base/hca.cpp', 'base/hw_qp.cpp')
