// Asks the card itself, through verbs. No rule is made, so no traffic is touched.
#pragma once

#include "doctor/examination.h"

namespace mlxq::doctor {

// Loads the libraries that the driver links. Returns whether it could.
bool load_providers(Checks& checks);

// Opens the device, and makes and destroys an idle queue.
void try_device(Device& device, Checks& checks);

}  // namespace mlxq::doctor
