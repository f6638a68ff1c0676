// The part of `mlxq bench program` that runs inside the program, under callgrind. It takes DPDK's
// symbols from the program, and links none, because any shell on the way loads it too.
#pragma once

#include <dlfcn.h>

#include <string>

#include "protocol.h"

namespace mlxq::bench::meter {

void report(const char* event, const std::string& details = "");

// As dlsym(), but with the symbol's type. A missing symbol ends the program.
#define MLXQ_FIND(scope, name) \
    reinterpret_cast<decltype(&(name))>(::mlxq::bench::meter::find(scope, #name))
void* find(void* scope, const char* name);

}  // namespace mlxq::bench::meter
