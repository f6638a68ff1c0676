executable('heat', 'heat.cpp', dependencies: mpi)
