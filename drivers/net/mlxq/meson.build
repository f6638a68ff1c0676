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

# GCC otherwise packs neighbouring stores into vectors, at a loss.
burst_args = cpp.get_supported_arguments('-fno-tree-slp-vectorize')

driver_errors = files('error.cpp')
mr_table_writer = files('memory/mr_table_writer.cpp')
control_parts = [
    host_library,
    static_library('mlxq-control',
        'device/capabilities.cpp',
        'device/command_line.cpp',
        'device/devargs.cpp',
        'device/device.cpp',
        'device/discovery.cpp',
        'device/events.cpp',
        'device/netdev.cpp',
        'device/rings.cpp',
        'device/vport.cpp',
        driver_errors,
        'memory/extents.cpp',
        'memory/mr_cache.cpp',
        mr_table_writer,
        'port/card_counters.cpp',
        'port/control.cpp',
        'port/filters.cpp',
        'port/flows.cpp',
        'port/information.cpp',
        'port/link_watch.cpp',
        'port/port.cpp',
        'port/port_queues.cpp',
        'port/primary.cpp',
        'port/rx_queue.cpp',
        'port/secondary.cpp',
        'port/statistics.cpp',
        'port/tx_queue.cpp',
        'steering/flow_pattern.cpp',
        'steering/flow_rule.cpp',
        'steering/match.cpp',
        'steering/rule_table.cpp',
        'steering/spread.cpp',
        'steering/steering.cpp',
        'steering/targets.cpp',
        # DPDK's headers take longer to compile than these files do.
        override_options: ['unity=on', 'unity_size=8', 'optimization=1'],
        kwargs: library_options,
    ),
]

burst_parts = [
    static_library('mlxq-bursts',
        'burst/bursts.cpp',
        'burst/frame.cpp',
        'burst/lkey_cache.cpp',
        'burst/mlx4/cqe.cpp',
        'burst/mlx5/cqe.cpp',
        'burst/ring.cpp',
        'burst/rx_extras.cpp',
        'burst/rx_ring.cpp',
        'burst/tx_ring.cpp',
        'burst/variant.cpp',
        'burst/verbs/state.cpp',
        'burst/verbs/tso_at_ring_end.cpp',
        cpp_args: burst_args,
        kwargs: library_options,
    ),
]

# Last, so that of an inline function in both variants the linker keeps the portable copy.
if host_machine.cpu_family() == 'x86_64'
    burst_parts += static_library('mlxq-avx2', 'burst/variant.cpp',
        cpp_args: burst_args + ['-DMLXQ_AVX2', '-mavx2', '-mmovbe', '-mtune=generic'],
        kwargs: library_options,
    )
endif

driver_parts = [static_library('mlxq-probe', 'probe.cpp', kwargs: library_options)]
driver_parts += control_parts + burst_parts

# One object, so that no later link can choose differently between the variants' inline functions.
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
