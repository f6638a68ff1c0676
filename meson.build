project('mlxq', 'cpp',
    version: '0.1.0',
    license: 'BSD-3-Clause',
    meson_version: '>= 1.0',
    default_options: [
        'cpp_std=c++20',
        'buildtype=release',
        'b_ndebug=if-release',
        'warning_level=2',
    ],
)

cpp = meson.get_compiler('cpp')

dpdk = dependency('libdpdk', version: '>= 22.11', include_type: 'system')
ibverbs = dependency('libibverbs')
threads = dependency('threads')
dl = dependency('dl')

# What the mlxq command loads or runs is installed in one folder, where app/paths.cpp finds it by
# its file name. Such a target takes `kwargs: install_privately`.
private_directory = get_option('prefix') / get_option('libdir') / 'mlxq'
dpdk_libraries = dpdk.get_variable('libdir')
dpdk_rpath = dpdk_libraries.startswith('/usr/lib') ? '' : dpdk_libraries
install_privately = {'install': true, 'install_dir': private_directory, 'install_rpath': dpdk_rpath}
pkgconfig = import('pkgconfig')

subdir('lib/host')
subdir('drivers/net/mlxq')

# The plugin needs none of these.
fmt = dependency('fmt')
json = dependency('nlohmann_json')
pcap = dependency('libpcap')

subdir('lib/sim')
subdir('lib/msg')
subdir('lib/fabric')
subdir('app')
mlxq = executable('mlxq', app_sources,
    dependencies: app_dependencies,
    install: true,
    override_options: ['optimization=1'],  # It is on no packet's path, and builds much sooner so.
)
subdir('doc')
if get_option('tests')
    subdir('test')
endif
