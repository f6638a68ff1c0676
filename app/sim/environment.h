// What puts a program on the software card: the run's directory, and the variables that lead there.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace mlxq::sim {

// A directory in TMPDIR, from which LD_PRELOAD can load. It is removed with this object.
class RunDirectory {
public:
    RunDirectory();
    RunDirectory(const RunDirectory&) = delete;
    ~RunDirectory();

    const std::string& path() const { return path_; }

private:
    std::string path_;
};

// These change this process's environment, which its children inherit.
void preload(const std::string& library, const std::string& directory);
void set_environment(const std::string& directory);

// Follows the processes that have the run's environment, wherever they have gone.
class RunMembers {
public:
    explicit RunMembers(const std::string& directory);

    bool any_left();
    void send_signal(int signal) const;

private:
    bool is_member(pid_t process) const;

    std::string directory_;
    std::string variable_;
    pid_t last_found_ = 0;
};

}  // namespace mlxq::sim
