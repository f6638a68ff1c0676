# DPDK installs its driver headers only when built with -Denable_driver_sdk=true.
driver_headers = get_option('dpdk_driver_headers')
if driver_headers == '' and not cpp.has_header('ethdev_driver.h', dependencies: dpdk)
    driver_headers = meson.project_build_root() / 'dpdk-driver-headers'
    message('Fetching the driver headers of DPDK', dpdk.version())
    fetch = run_command(meson.project_source_root() / 'buildtools/dpdk-headers',
        driver_headers,
        dpdk.version(),
        check: false,
    )
    if fetch.returncode() != 0
        error(fetch.stderr().strip())
    endif
endif

# Fields that an initialiser leaves out are meant to be zero.
driver_args = ['-DALLOW_INTERNAL_API', '-DALLOW_EXPERIMENTAL_API', '-Wno-missing-field-initializers']
if driver_headers != ''
    driver_args += '-isystem' + (meson.project_source_root() / driver_headers)
endif

driver_libraries = [ibverbs, dependency('libmlx4'), dependency('libmlx5'), dependency('libmnl')]
driver_dependency = declare_dependency(
    include_directories: '.',
    compile_args: driver_args,
    dependencies: [
        dpdk,
        cpp.find_library('rte_bus_pci', dirs: dpdk_libraries),
        cpp.find_library('rte_bus_vdev', dirs: dpdk_libraries),
        driver_libraries,
        host_dependency.partial_dependency(includes: true),
        threads,
    ],
)

library_options = {
    'dependencies': driver_dependency,
    'gnu_symbol_visibility': 'inlineshidden',
    'pic': true,
}

# GCC otherwise packs neighbouring stores into vectors, and keeps the ring's address on the stack.
burst_args = cpp.get_supported_arguments('-fno-tree-slp-vectorize', '-fira-region=one')

driver_errors = files('base/error.cpp')
mr_table_writer = files('memory/mr_table_writer.cpp')
control_parts = [
    host_library,
    static_library('mlxq-control',
        'backend/backend.cpp',
        'backend/flow_counter.cpp',
        'backend/hash_qp.cpp',
        'backend/matcher_flow.cpp',
        'backend/mlx4.cpp',
        'backend/mlx5.cpp',
        'backend/mlx5_min_inline.cpp',
        'backend/mlx5_queues.cpp',
        'backend/mlx5_rules.cpp',
        'backend/rss.cpp',
        'backend/verbs_flow.cpp',
        driver_errors,
        'device/devargs.cpp',
        'device/device.cpp',
        'device/discovery.cpp',
        'device/netdev.cpp',
        'device/netdev_netlink.cpp',
        'device/vport.cpp',
        'ethdev/card_counters.cpp',
        'ethdev/command_line.cpp',
        'ethdev/control.cpp',
        'ethdev/filters.cpp',
        'ethdev/flows.cpp',
        'ethdev/information.cpp',
        'ethdev/link_watch.cpp',
        'ethdev/port.cpp',
        'ethdev/port_queues.cpp',
        'ethdev/port_settings.cpp',
        'ethdev/primary.cpp',
        'ethdev/secondary.cpp',
        'ethdev/statistics.cpp',
        'memory/extents.cpp',
        'memory/mr_cache.cpp',
        mr_table_writer,
        'queue/rx_queue.cpp',
        'queue/strides.cpp',
        'queue/tx_queue.cpp',
        'steering/flow_headers.cpp',
        'steering/flow_pattern.cpp',
        'steering/flow_rule.cpp',
        'steering/rule_table.cpp',
        'steering/steering.cpp',
        # DPDK's headers take longer to compile than these files do.
        override_options: ['unity=on', 'unity_size=8', 'optimization=1'],
        kwargs: library_options,
    ),
]

# The portable bursts come first, so that of an inline function that several instruction sets have
# compiled the linker keeps the portable copy.
instruction_sets = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
    instruction_sets += {'avx2': ['-mavx2', '-mmovbe', '-mtune=generic']}
elif host_machine.cpu_family() == 'aarch64'
    instruction_sets += {'neon': []}
endif

burst_parts = [
    static_library('mlxq-bursts',
        'burst/bursts.cpp',
        'burst/common/lkey_cache.cpp',
        'burst/common/ring.cpp',
        'burst/rx/refill.cpp',
        'burst/rx/slow_offloads.cpp',
        'burst/rx/striding_ring.cpp',
        'burst/tx/frame.cpp',
        'burst/tx/ring.cpp',
        'burst/tx/software_parser.cpp',
        'burst/tx/verbs_tso.cpp',
        cpp_args: burst_args + ['-DMLXQ_ISA=portable'],
        kwargs: library_options,
    ),
]
foreach name, flags : instruction_sets
    burst_parts += static_library('mlxq-' + name, 'burst/rx/table.cpp', 'burst/tx/table.cpp',
        cpp_args: burst_args + flags + ['-DMLXQ_ISA=' + name],
        kwargs: library_options,
    )
endforeach

driver_parts = [static_library('mlxq-probe', 'ethdev/probe.cpp', kwargs: library_options)]
driver_parts += control_parts + burst_parts

# One object, so that no later link can choose differently between those inline functions.
driver_object = custom_target(
    input: driver_parts,
    output: 'mlxq.o',
    command: [cpp.cmd_array(), '-r', '-nostdlib', '-Wl,--whole-archive', '@INPUT@', '-o', '@OUTPUT@'],
)
driver_archive = static_library('rte_net_mlxq', driver_object, link_language: 'cpp', install: true)

# The plugin is a loader, which picks one of these for the program that it finds itself in.
loaded_drivers = [
    shared_library('rte_net_mlxq-shared',
        dependencies: driver_dependency,
        link_whole: driver_parts,
        kwargs: install_privately,
    ),
    # DPDK's symbols stay undefined: a program that links DPDK statically exports them.
    shared_module('rte_net_mlxq-static', driver_object,
        dependencies: [driver_libraries, threads],
        link_language: 'cpp',
        kwargs: install_privately,
    ),
]
loader_options = install_privately + {
    'dependencies': [dl, dpdk.partial_dependency(compile_args: true)],
    'gnu_symbol_visibility': 'hidden',
    'link_depends': loaded_drivers,
}
plugin = shared_library('rte_net_mlxq', 'loader/loader.cpp', 'loader/plugin.cpp',
    kwargs: loader_options,
)
shared_library('rte_net_mlxq_autoload', 'loader/autoload.cpp',
    objects: plugin.extract_objects('loader/loader.cpp'),
    kwargs: loader_options,
)

release = dpdk.version().split('.')
pkgconfig.generate(
    name: 'mlxq',
    description: 'DPDK driver for Mellanox ConnectX cards. With --static it is linked in.',
    # No upper bound: pkgconf repeats a package's archives for each time that it is named.
    requires: 'libdpdk >= @0@.@1@'.format(release[0], release[1]),
    requires_private: driver_libraries,
    libraries_private: [
        '-L${libdir}',
        '-Wl,--whole-archive,-l:librte_net_mlxq.a,--no-whole-archive',
        '-lstdc++',
    ],
    variables: 'plugin=${libdir}/mlxq/librte_net_mlxq.so',
)
