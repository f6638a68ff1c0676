#pragma once

#include <cstdint>

namespace mlxq {

enum class Family : uint8_t { mlx4, mlx5 };

}  // namespace mlxq
