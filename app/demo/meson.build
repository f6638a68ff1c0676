executable('heat', 'heat.cpp', dependencies: mpi)
install_data('heat.cpp', install_dir: get_option('datadir') / 'doc/mlxq/examples')
