executable('mlxq-guest',
    '../child_process.cpp',
    '../paths.cpp',
    'channel.cpp',
    'machine.cpp',
    'main.cpp',
    'proxy.cpp',
    'relay.cpp',
    dependencies: [host_dependency, sim_firmware],
    include_directories: '..',
    kwargs: install_privately,
    override_options: ['optimization=1'],
)

executable('mlxq-guest-agent',
    'agent.cpp',
    'channel.cpp',
    dependencies: cpp.find_library('util'),
    include_directories: ['..', '../../lib'],
    kwargs: install_privately,
    override_options: ['optimization=1'],
)

foreach script : ['mlxq-guest-image', 'mlxq-guest-init', 'mlxq-unpack-debian']
    configure_file(input: script, output: script, copy: true, install_dir: private_directory)
endforeach
