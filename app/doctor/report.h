#pragma once

#include "doctor/examination.h"

namespace mlxq::doctor {

// The path that `path=auto` picks for every card that the driver knows.
constexpr const char* default_path = "direct";

// Its last line is the testpmd command.
std::string as_text(const Examination& result, bool in_colour);

std::string as_json(const Examination& result);

}  // namespace mlxq::doctor
