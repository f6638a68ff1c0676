#pragma once

#include <fcntl.h>

#include "state.h"
#include "system_call.h"

namespace mlxq::sim {

// The file of --report. With an empty path, nothing is written.
class ReportFile {
public:
    explicit ReportFile(std::string path) : path_(std::move(path)) {
        if (!path_.empty()) {
            file_ =
                own_or_throw(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                             "cannot write " + path_);
            // OUT may fill the same disk, so the space is taken now, where the file system can.
            fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, 0, usual_size);
        }
    }

    // A later call replaces the report, unless the file is a pipe or a terminal.
    void write() {
        const std::string text = report_json(run());
        if (!file_ || text == written_) {
            return;
        }
        if (dprintf(file_.get(), "%s", text.c_str()) < 0) {
            throw_errno("cannot write " + path_);
        }
        written_ = text;
        if (ftruncate(file_.get(), std::ssize(text)) != 0 || lseek(file_.get(), 0, SEEK_SET) != 0) {
            file_ = FileDescriptor();
        }
    }

private:
    static constexpr off_t usual_size = 32768;

    std::string path_;
    FileDescriptor file_;
    std::string written_;
};

}  // namespace mlxq::sim
