documents = get_option('datadir') / 'doc/mlxq'
install_data('../README.md', '../LICENSE', install_dir: documents)
install_subdir('.', install_dir: documents / 'doc', strip_directory: true,
    exclude_files: 'meson.build',
)

if meson.can_run_host_binaries()
    custom_target(
        output: 'mlxq.1',
        command: [mlxq, '--manual-page'],
        capture: true,
        install: true,
        install_dir: get_option('mandir') / 'man1',
    )
endif
