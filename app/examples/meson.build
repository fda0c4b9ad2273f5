executable('srq_echo', 'srq_echo.c', dependencies: rdmapmd)
install_data('srq_echo.c', install_dir: get_option('datadir') / 'rdmapmd/examples')
