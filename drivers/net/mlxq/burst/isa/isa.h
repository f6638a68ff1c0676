// The bursts are compiled once for each instruction set, with MLXQ_ISA as its name. That name is
// also an inline namespace, which keeps the copies apart in the linker.
//
// To add an instruction set, write a header here with the three primitives that portable.h
// describes. Then name it in `Isa`, in burst/bursts.cpp and in meson.build.
#pragma once

#include <rte_common.h>

#include RTE_STR(MLXQ_ISA.h)
