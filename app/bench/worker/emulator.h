// How the worker has its bursts counted under QEMU, by buildtools/arm64/counter.cpp.
#pragma once

namespace mlxq::bench {

// A system call that no kernel has. Its arguments are the addresses of the Rx and the Tx burst
// function to start a count, and zeros to end it.
constexpr long emulator_call = 0x6d6c78;

}  // namespace mlxq::bench
