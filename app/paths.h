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

// The user's own directory for what mlxq can fetch or make again. It may not exist yet.
std::filesystem::path cache_directory();

// EAL refuses a plugin when it, or any directory above it, is world-writable.
bool eal_trusts(const std::filesystem::path& path);

// The plugin, where it was built or installed.
std::filesystem::path built_plugin();

// The plugin, at a path that EAL accepts for -d. That may take a copy.
std::filesystem::path plugin_path();

}  // namespace mlxq
