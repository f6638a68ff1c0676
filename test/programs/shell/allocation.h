#pragma once

namespace shell {

// Makes the nth allocation from now by mlxq's own code fail; 0 for none.
// Returns whether the one that was last asked for is yet to come.
bool fail_allocation(long nth);

}  // namespace shell
