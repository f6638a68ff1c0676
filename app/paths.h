#pragma once

#include <filesystem>

namespace mlxq {

// The running mlxq command.
std::filesystem::path own_path();

// Whether the command runs from an installation, and not from a build directory.
bool is_installed();

// A file that was built with the command, by its path in the build directory. In an installation
// it is the file of that name that `install_privately` put there. Throws if missing.
std::filesystem::path built_file(const std::filesystem::path& relative);

// The driver, at a path that EAL accepts for -d.
std::filesystem::path plugin_path();

}  // namespace mlxq
