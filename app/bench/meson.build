bench_protocol = static_library('bench-protocol', 'protocol.cpp', dependencies: json)

app_sources += files(
    'callgrind.cpp',
    'command.cpp',
    'gate.cpp',
    'matrix.cpp',
    'measure.cpp',
    'process.cpp',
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

if cpp.has_header('valgrind/callgrind.h')
    executable('mlxq-bench-worker',
        'worker/card.cpp',
        'worker/forwarder.cpp',
        'worker/main.cpp',
        'worker/port.cpp',
        'worker/tasks.cpp',
        'worker/traffic.cpp',
        cpp_args: '-DALLOW_EXPERIMENTAL_API',
        dependencies: [dpdk, dl, fmt, json, sim_api],
        link_with: bench_protocol,
    )
else
    warning('mlxq bench will not work: install valgrind and set the build up again')
endif
