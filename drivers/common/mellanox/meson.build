sources = files(
  'adapter.cpp', 'async_eq.cpp', 'cq.cpp', 'device.cpp', 'group.cpp', 'infiniband_services.cpp', 'memory.cpp',
  'mlx_qp.cpp', 'qp.cpp', 'qp_state_machine.cpp', 'send_queue.cpp', 'srq.cpp', 'base/chip.cpp', 'base/firmware.cpp',
  'base/hca.cpp', 'base/hcr.cpp', 'base/hw_cq.cpp', 'base/hw_qp.cpp', 'base/icm.cpp', 'base/infiniband_port.cpp',
  'base/mcg.cpp', 'base/mr.cpp', 'base/qp_context.cpp')
