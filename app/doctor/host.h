// The checks that concern no one device.
#pragma once

#include "doctor/examination.h"

namespace mlxq::doctor {

// `needed` is the memory that the testpmd command locks. Without a card, a lack is only noted.
void check_privileges(bool has_card, uint64_t needed, Checks& checks);

void check_plugin(bool has_providers, Checks& checks);

// Where the shell finds a program, or nothing.
sysfs::Path find_program(const std::string& name);

// The word that runs this mlxq from a shell.
std::string own_command();

}  // namespace mlxq::doctor
