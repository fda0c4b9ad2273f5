foreach name : ['srq_echo', 'xrc_fan_out']
  executable(name, name + '.c', dependencies: rdmapmd)
  install_data(name + '.c', install_dir: get_option('datadir') / 'rdmapmd/examples')
endforeach

ramdisk = [
  executable('ramdisk_target', 'ramdisk/ports.c', 'ramdisk/target.c', dependencies: rdmapmd),
  executable('ramdisk_load', 'ramdisk/load.c', dependencies: rdmapmd),
]
install_subdir('ramdisk', install_dir: get_option('datadir') / 'rdmapmd/examples')

kv_sources = {'server': files('kv/server.c'), 'client': files('kv/client.c')}
foreach name, source : kv_sources
  executable('kv_' + name, source, dependencies: rdmapmd)
endforeach
install_subdir('kv', install_dir: get_option('datadir') / 'rdmapmd/examples')
