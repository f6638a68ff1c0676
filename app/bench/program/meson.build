app_sources += files('command.cpp', 'run.cpp')

if cpp.has_header('valgrind/callgrind.h')
    shared_module('mlxq-bench-meter', 'meter_bursts.cpp', 'meter_start.cpp',
        dependencies: [dpdk.partial_dependency(compile_args: true, includes: true), sim_api, threads],
        name_prefix: '',
        kwargs: install_privately,
    )
endif
