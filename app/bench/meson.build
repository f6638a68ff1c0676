bench_protocol = static_library('bench-protocol', 'protocol.cpp',
    dependencies: json,
    override_options: ['optimization=0'],
)

app_sources += files(
    'callgrind.cpp',
    'command.cpp',
    'gate.cpp',
    'matrix.cpp',
    'measure.cpp',
    'mpi/compare.cpp',
    'report_json.cpp',
    'report_tables.cpp',
    'runner.cpp',
    'targets.cpp',
)
app_dependencies += declare_dependency(
    compile_args: '-DMLXQ_DPDK_VERSION="@0@"'.format(dpdk.version()),
    dependencies: [json, threads],
    link_with: bench_protocol,
)

# A port on the stepped card. The soak and the fuzzers use it too.
stepped_port_dependencies = [
    harness,
    json,
    sim_api,
    declare_dependency(include_directories: ['.', 'worker'], link_with: bench_protocol),
]
stepped_port = declare_dependency(
    dependencies: stepped_port_dependencies,
    link_args: '-Wl,--export-dynamic-symbol=ibv_fork_init',
    link_with: static_library('stepped-port', 'worker/card.cpp', 'worker/port.cpp',
        dependencies: stepped_port_dependencies,
        override_options: ['optimization=1'],
    ),
)

executable('mlxq-bench-pingpong', 'mpi/pingpong.cpp',
    dependencies: [dpdk, mpi],
    kwargs: install_privately,
)

if cpp.has_header('valgrind/callgrind.h')
    executable('mlxq-bench-worker',
        'worker/forwarder.cpp',
        'worker/main.cpp',
        'worker/tasks.cpp',
        'worker/traffic.cpp',
        'worker/tx_memory.cpp',
        dependencies: stepped_port,
        kwargs: install_privately,
    )
else
    warning('mlxq bench will not work: install valgrind and set the build up again')
endif

subdir('program')
