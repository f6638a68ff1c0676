#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "state.h"
#include "system_call.h"

namespace mlxq::sim {

// The file of --report. With an empty path, nothing is written.
class ReportFile {
public:
    explicit ReportFile(std::string path) : path_(std::move(path)) {
        if (const std::optional<int> stream = own_stream_at(path_)) {
            file_ = own_or_throw(fcntl(*stream, F_DUPFD_CLOEXEC, 0), "cannot write " + path_);
            is_stream_ = true;
        } else if (!path_.empty()) {
            file_ =
                own_or_throw(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                             "cannot write " + path_);
            // OUT may fill the same disk, so the space is taken now, where the file system can.
            fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, 0, usual_size);
        }
    }

    // A later call replaces the report, unless the file is a pipe, a terminal or our own output.
    void write(const std::string& failure = "") {
        const std::string text = report_json(run(), failure);
        if (!file_ || text == written_) {
            return;
        }
        if (dprintf(file_.get(), "%s", text.c_str()) < 0) {
            throw_errno("cannot write " + path_);
        }
        written_ = text;
        if (is_stream_ || ftruncate(file_.get(), std::ssize(text)) != 0 ||
            lseek(file_.get(), 0, SEEK_SET) != 0) {
            file_ = FileDescriptor();
        }
    }

private:
    static constexpr off_t usual_size = 32768;

    // Opening /dev/stdout again would overwrite the log that it may be redirected to.
    static std::optional<int> own_stream_at(const std::string& path) {
        struct stat named {
        }, opened{};
        for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
            if (stat(path.c_str(), &named) == 0 && fstat(stream, &opened) == 0 &&
                named.st_dev == opened.st_dev && named.st_ino == opened.st_ino) {
                return stream;
            }
        }
        return std::nullopt;
    }

    std::string path_;
    bool is_stream_ = false;
    FileDescriptor file_;
    std::string written_;
};

}  // namespace mlxq::sim
