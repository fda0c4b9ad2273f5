sources = files(
  'adapter.cpp', 'cq.cpp', 'device.cpp', 'error_state.cpp', 'group.cpp', 'hw_cq.cpp', 'hw_qp.cpp', 'memory.cpp', 'qp.cpp',
  'qp_state_machine.cpp', 'send_queue.cpp', 'srq.cpp', 'xrc.cpp',
  'hcr/adapter.cpp', 'hcr/async_eq.cpp', 'hcr/chip.cpp', 'hcr/cq.cpp', 'hcr/firmware.cpp', 'hcr/group.cpp', 'hcr/hca.cpp',
  'hcr/hcr.cpp', 'hcr/icm.cpp', 'hcr/infiniband_port.cpp', 'hcr/infiniband_services.cpp', 'hcr/limits.cpp', 'hcr/mcg.cpp',
  'hcr/memory.cpp', 'hcr/mlx_qp.cpp', 'hcr/mr.cpp', 'hcr/qp.cpp', 'hcr/qp_context.cpp')
