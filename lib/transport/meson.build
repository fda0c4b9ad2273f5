transport_lib = static_library('transport',
  'timer_wheel.cpp', 'completion_queue.cpp', 'congestion.cpp', 'fetch_log.cpp', 'holes.cpp', 'keys.cpp', 'pacer.cpp', 'queue_pair.cpp',
  'receive_queue.cpp', 'regions.cpp',
  'requester_recovery.cpp', 'requester_send.cpp', 'responder.cpp', 'responder_execute.cpp', 'scheduler.cpp',
  'send_queue.cpp', 'target.cpp', 'unreliable.cpp', 'windows.cpp',
  dependencies: [wire, verbs_headers], kwargs: internal)
transport = declare_dependency(link_with: transport_lib, dependencies: [wire, verbs_headers])
