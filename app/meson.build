# The executable itself is declared at the top, so that it is built as build/mlxq.
app_sources = files(
    'child_process.cpp',
    'main.cpp',
    'paths.cpp',
    'plugin_command.cpp',
    'plugin_fit.cpp',
    'sim/capture.cpp',
    'sim/command.cpp',
    'sim/drain.cpp',
    'sim/environment.cpp',
    'sim/job.cpp',
    'sim/launch.cpp',
    'sim/name.cpp',
    'sim/options.cpp',
    'sim/recorder.cpp',
    'sim/wires.cpp',
    'top/command.cpp',
    'top/sample.cpp',
    'top/telemetry.cpp',
)
pcapng_source = files('sim/pcapng.cpp')  # It is fuzzed too.
app_sources += pcapng_source
configure_file(output: 'layout.h', configuration: {
    'MLXQ_BIN_DIRECTORY': 'R"mlxq(@0@)mlxq"'.format(get_option('prefix') / get_option('bindir')),
    'MLXQ_PRIVATE_DIRECTORY': 'R"mlxq(@0@)mlxq"'.format(private_directory),
})
app_dependencies = [
    fmt,
    host_dependency,
    pcap,
    sim_core,
    declare_dependency(
        include_directories: '.',
        compile_args: '-DMLXQ_VERSION="@0@"'.format(meson.project_version()),
    ),
]

open_mpi = dependency('ompi-c', required: false, include_type: 'system')
if open_mpi.found()
    mpi = declare_dependency(compile_args: '-DOMPI_SKIP_MPICXX', dependencies: open_mpi)
else
    mpi = disabler()
    warning('no MPI program is built: install libopenmpi-dev and set the build up again')
endif
subdir('harness')
subdir('bench')
subdir('demo')
subdir('doctor')
subdir('guest')
subdir('selftest')
subdir('examples')
