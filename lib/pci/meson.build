pci_lib = static_library('pci', 'device.cpp', 'dma.cpp', 'survey.cpp', 'vfio.cpp',
  dependencies: [support, dpdk], kwargs: internal)
pci = declare_dependency(link_with: pci_lib, dependencies: support)
