transport_lib = static_library('transport',
  'completion_queue.cpp', 'congestion.cpp', 'failure.cpp', 'keys.cpp', 'pacer.cpp', 'queue_pair.cpp', 'receive_queue.cpp',
  'regions.cpp', 'requester_direct.cpp', 'requester_recovery.cpp', 'requester_selective.cpp', 'requester_send.cpp', 'reorder_buffer.cpp',
  'responder_selective.cpp', 'scoreboard.cpp', 'responder.cpp',
  'responder_direct.cpp', 'responder_execute.cpp', 'responder_resources.cpp',
  'revocation.cpp', 'scheduler.cpp', 'send_queue.cpp', 'xrc_target.cpp',
  'timer_wheel.cpp', 'unreliable.cpp', 'windows.cpp',
  dependencies: [wire, verbs_headers], kwargs: internal)
transport = declare_dependency(link_with: transport_lib, dependencies: [wire, verbs_headers])
