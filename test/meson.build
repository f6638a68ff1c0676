fs = import('fs')

# The distribution's interpreter, because pytest and Scapy come from its packages.
python = find_program('/usr/bin/python3')

foreach directory : ['unit/driver', 'unit/msg', 'unit/sim', 'mpi', 'msg', 'programs', 'soak', 'fuzz', 'install', 'linux']
    if fs.is_file(directory / 'meson.build')
        subdir(directory)
    endif
endforeach

test('pytest', python,
    args: ['-m', 'pytest', '--numprocesses=2', '--dist=loadgroup', meson.current_source_dir()],
    env: {'MLXQ_BUILD': meson.project_build_root()},
    is_parallel: false,
    timeout: 1500,
    # In the build directory, Python would import the TSan build, thread/, as a module.
    workdir: meson.project_source_root(),
)
