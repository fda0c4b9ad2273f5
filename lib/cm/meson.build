cm_lib = static_library('cm', 'address.cpp', 'agent.cpp', 'binding.cpp', 'endpoint.cpp', 'endpoint_input.cpp',
  'id_table.cpp', 'ip_endpoint.cpp', dependencies: [rdmadev, wire], kwargs: internal)
cm = declare_dependency(link_with: cm_lib)
