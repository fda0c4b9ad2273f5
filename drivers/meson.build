driver_headers = include_directories('.')
driver_options = internal + {'include_directories': driver_headers, 'dependencies': [rdmadev, transport, cm, pci]}

drivers = [static_library('registry', 'registry.cpp', kwargs: driver_options)]
driver_libs = {}
foreach directory : ['common', 'common/mellanox', 'cxgb4', 'mlx4', 'mlx5', 'mthca', 'roce']
  subdir(directory)
  driver_libs += {directory: static_library(directory.split('/')[-1], sources, kwargs: driver_options)}
  drivers += driver_libs[directory]
endforeach
