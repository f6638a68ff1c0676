#pragma once

#include "doctor/examination.h"

namespace mlxq::doctor {

// Fills in what each device is, and checks it. Without providers, verbs is not asked.
void examine_devices(std::vector<Device>& devices, bool has_providers, Checks& checks);

}  // namespace mlxq::doctor
