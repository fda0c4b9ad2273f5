sources = files(
  'addressing.cpp', 'neighbours.cpp', 'qp1.cpp')
