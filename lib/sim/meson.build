sim_api = declare_dependency(include_directories: 'include', dependencies: dl)
