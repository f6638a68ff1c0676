#pragma once

#include <rte_mbuf.h>

#include <string>

namespace shell {

rte_mempool* pool_named(const std::string& name);

// Keeps a reference to the mbuf until the release command.
void keep(rte_mbuf* mbuf);

// Gives the mbuf `length` bytes at `address` as its buffer, and counts it until it is freed.
void attach_external(rte_mbuf* mbuf, uintptr_t address, uint16_t length);

}  // namespace shell
