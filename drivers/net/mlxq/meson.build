# DPDK installs its driver headers only when built with -Denable_driver_sdk=true.
driver_headers = get_option('dpdk_driver_headers')
if driver_headers == '' and not cpp.has_header('ethdev_driver.h', dependencies: dpdk)
    driver_headers = meson.project_build_root() / 'dpdk-driver-headers'
    run_command(meson.project_source_root() / 'buildtools/dpdk-headers', driver_headers, check: true)
endif

# Fields that an initialiser leaves out are meant to be zero.
driver_args = ['-DALLOW_INTERNAL_API', '-DALLOW_EXPERIMENTAL_API', '-Wno-missing-field-initializers']
if driver_headers != ''
    driver_args += '-isystem' + (meson.project_source_root() / driver_headers)
endif

dpdk_libraries = dpdk.get_variable('libdir')
driver_dependency = declare_dependency(
    include_directories: '.',
    compile_args: driver_args,
    dependencies: [
        dpdk,
        cpp.find_library('rte_bus_pci', dirs: dpdk_libraries),
        cpp.find_library('rte_bus_vdev', dirs: dpdk_libraries),
        ibverbs,
        dependency('libmlx4'),
        dependency('libmlx5'),
        dependency('libmnl'),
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
control_parts = [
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
        'memory/registry.cpp',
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
        'burst/key_cache.cpp',
        'burst/mlx4/cqe.cpp',
        'burst/mlx5/cqe.cpp',
        'burst/ring.cpp',
        'burst/rx_extras.cpp',
        'burst/rx_ring.cpp',
        'burst/tx_ring.cpp',
        'burst/variant.cpp',
        'burst/verbs/state.cpp',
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

driver_parts = control_parts + burst_parts
plugin = shared_library('rte_net_mlxq', 'probe.cpp',
    dependencies: driver_dependency,
    gnu_symbol_visibility: 'inlineshidden',
    link_with: driver_parts,
    install: true,
)
