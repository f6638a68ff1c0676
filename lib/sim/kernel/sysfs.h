// The model's part of /sys and /dev, which is a tree of ordinary files in the run's directory.
#pragma once

#include <string>
#include <string_view>

#include "file.h"
#include "state.h"

namespace mlxq::sim {

unsigned function_count(const RunState& state);
std::string pci_address(unsigned function);
uint64_t node_guid(unsigned function);
std::string interface_name(unsigned port);
std::string firmware_version(const CardType& card);
constexpr const char* board_id = "MLXQ_SIM";

// Whether a path that the program names leads into the model's tree.
bool is_the_models(std::string_view path);

void write_sysfs(const std::string& directory, RunState& state);
// Writes the tree again if a fault has changed what it shows.
void update_sysfs(const std::string& directory, RunState& state);

// Whether the path names a file whose content changes during a run.
bool is_live_file(std::string_view path);
// Rewrites those files for this process's host. Returns a lock that keeps other processes from
// rewriting them until it is closed.
File refresh_live_files(const std::string& directory, const RunState& state);

}  // namespace mlxq::sim
