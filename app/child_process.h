// What the commands that start other programs share.
#pragma once

#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

namespace mlxq {

// For exec. It points into the words, and ends with a null.
inline std::vector<char*> argv_of(const std::vector<std::string>& words) {
    std::vector<char*> argv(words.size() + 1);
    std::ranges::transform(words, argv.begin(),
                           [](const std::string& word) { return const_cast<char*>(word.c_str()); });
    return argv;
}

// A status from waitpid, in words.
inline std::string describe_ending(int status) {
    return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                               : "exit status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace mlxq
