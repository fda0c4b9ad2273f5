foreach name : ['srq_echo', 'xrc_fan_out']
  executable(name, name + '.c', dependencies: rdmapmd)
  install_data(name + '.c', install_dir: get_option('datadir') / 'rdmapmd/examples')
endforeach
