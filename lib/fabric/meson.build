libfabric = dependency('libfabric', version: '>= 1.14', include_type: 'system')
version_parts = meson.project_version().split('.')

# Loaded before EAL starts, so that the provider can tell that bus to take no device.
auxiliary_bus = cpp.find_library('rte_bus_auxiliary', dirs: dpdk_libraries, required: false)

# The provider finds the driver beside itself, as it does when both are installed.
driver_link = custom_target(
    input: plugin,
    output: 'librte_net_mlxq.so',
    command: ['ln', '--symbolic', '--relative', '--force', '@INPUT@', '@OUTPUT@'],
)

fabric_provider = shared_library('mlxq-fi',
    'access_calls.cpp',
    'accesses.cpp',
    'address_vector.cpp',
    'calls.cpp',
    'completion_queue.cpp',
    'completions.cpp',
    'counter.cpp',
    'device.cpp',
    'domain.cpp',
    'eal.cpp',
    'endpoint.cpp',
    'event_queue.cpp',
    'info.cpp',
    'memory_region.cpp',
    'names.cpp',
    'peers.cpp',
    'poll_set.cpp',
    'port.cpp',
    'provider.cpp',
    'settings.cpp',
    'transfers.cpp',
    cpp_args: [
        '-DMLXQ_MAJOR=' + version_parts[0],
        '-DMLXQ_MINOR=' + version_parts[1],
        '-Wno-missing-field-initializers',
    ],
    dependencies: [host_dependency, dl, dpdk, fmt, libfabric, msg_dependency, threads],
    gnu_symbol_visibility: 'hidden',
    # libfabric unloads its providers at exit, while EAL's threads still run.
    link_args: [
        '-Wl,-z,nodelete',
        '-Xlinker', '--version-script=' + meson.current_source_dir() / 'exports.map',
    ] + (auxiliary_bus.found() ? [
        '-L' + dpdk_libraries,
        '-Wl,--push-state,--no-as-needed,-lrte_bus_auxiliary,--pop-state',
    ] : []),
    link_depends: [driver_link, 'exports.map'],
    # One unit compiles in a third of the time, and lets a call inline down to lib/msg.
    override_options: ['unity=on', 'unity_size=32', 'optimization=2'],
    kwargs: install_privately,
)

# Where a libfabric of the same prefix looks. Another finds it by FI_PROVIDER_PATH.
install_symlink('libmlxq-fi.so',
    pointing_to: '../mlxq/libmlxq-fi.so',
    install_dir: get_option('libdir') / 'libfabric',
)
