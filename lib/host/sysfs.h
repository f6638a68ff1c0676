#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

namespace mlxq::sysfs {

using Path = std::filesystem::path;

template <typename Value>
std::optional<Value> read(const Path& file) {
    Value value;
    return std::ifstream(file) >> std::setbase(0) >> value ? std::optional(value) : std::nullopt;
}

inline bool has(const Path& path) {
    std::error_code ignored;
    return exists(path, ignored);
}

// The last part of a link's target, or nothing.
inline std::string link_name(const Path& link) {
    std::error_code ignored;
    return read_symlink(link, ignored).filename();
}

// In order.
inline std::vector<Path> list(const Path& directory) {
    std::vector<Path> entries;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
        entries.push_back(entry->path());
    }
    std::ranges::sort(entries);
    return entries;
}

}  // namespace mlxq::sysfs
