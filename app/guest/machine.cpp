#include "guest/machine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <deque>
#include <fstream>
#include <regex>

#include "system_call.h"

namespace mlxq::guest {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// All of it lies below the PCI hole, so a bus address is an offset. The host backs only what is
// touched.
constexpr size_t ram_megabytes = 3072;
constexpr unsigned hugepages = 512;
constexpr size_t console_lines = 60;

// A guest that cannot go on makes QEMU exit, with its reason on the console.
constexpr const char* kernel_options =
    "console=ttyS0 quiet panic=-1 oops=panic sysctl.kernel.hung_task_panic=1 "
    // These save time under emulation, where a stalled host must not count as a fault either.
    "mitigations=off nokaslr init_on_alloc=0 cryptomgr.notests no_timer_check tsc=reliable "
    "nosoftlockup rcupdate.rcu_cpu_stall_suppress=1 rcupdate.rcu_expedited=1 audit=0";

// QEMU takes a doubled comma for a plain one.
std::string quoted(const fs::path& path) {
    return std::regex_replace(path.string(), std::regex(","), ",,");
}

// Makes a pair of sockets. QEMU inherits one, whose number is returned.
int connect_to(FileDescriptor& ours, std::vector<FileDescriptor>& qemus) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) {
        throw_errno("socketpair");
    }
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    ours = FileDescriptor(ends[0]);
    return qemus.emplace_back(ends[1]).get();
}

void append(Words& words, const Words& more) {
    words.insert(words.end(), more.begin(), more.end());
}

// QEMU runs from its unpacked packages, on their own libraries. With a thread for each processor it
// would drop accesses to the proxy device as re-entrant. DPDK programs want two processors at
// least.
Words computer(const fs::path& image, int ram) {
    const std::string libraries = "lib/x86_64-linux-gnu";
    return {"env",
            "-i",
            "-C",
            image / "tools",
            "QEMU_MODULE_DIR=usr/" + libraries + "/qemu",
            libraries + "/ld-linux-x86-64.so.2",
            "--library-path",
            libraries + ":usr/" + libraries,
            "usr/bin/qemu-system-x86_64",
            "-L",
            "usr/share/qemu",
            "-L",
            "usr/share/seabios",
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            "-display",
            "none",
            "-machine",
            "pc,memory-backend=ram",
            "-accel",
            "tcg,thread=single",
            "-cpu",
            "max,la57=off",
            "-smp",
            std::to_string(std::clamp(std::thread::hardware_concurrency(), 2U, 4U)),
            "-m",
            std::to_string(ram_megabytes),
            "-object",
            fmt::format("memory-backend-file,id=ram,size={}M,share=on,mem-path=/proc/self/fd/{}",
                        ram_megabytes, ram),
            "-kernel",
            image / "vmlinux",
            "-initrd",
            "../" + image.filename().string() + "/initrd",
            "-append",
            fmt::format("{} hugepages={}", kernel_options, hugepages)};
}

Words share(const char* tag, const fs::path& directory, bool writable) {
    return {
        "-virtfs",
        fmt::format("local,path={},mount_tag={},security_model=none,multidevs=remap,readonly={}",
                    quoted(directory), tag, writable ? "off" : "on")};
}

sim::File make_ram() {
    sim::File file(memfd_create("mlxq-guest", 0), "memfd_create");
    file.resize(ram_megabytes << 20);
    return file;
}

}  // namespace

Machine::Machine(const fs::path& directory)
    : console_(directory / "console"), ram_file_(make_ram()), ram_(ram_file_, ram_file_.size()) {
    std::vector<FileDescriptor> qemus;
    std::vector<FileDescriptor> functions(sim::run().config.ports);
    FileDescriptor qtest;
    Words words = computer(fs::read_symlink(directory / "image"), ram_file_.get());
    append(words,
           {"-chardev", "file,id=console,path=" + quoted(console_), "-serial", "chardev:console"});
    append(words, {"-chardev", fmt::format("socket,id=agent,fd={}", connect_to(agent_, qemus)),
                   "-device", "virtio-serial-pci,max_ports=2,addr=2", "-device",
                   "virtserialport,chardev=agent,nr=1"});
    append(words, {"-chardev", fmt::format("socket,id=qtest,fd={}", connect_to(qtest, qemus)),
                   "-object", "qtest,id=interrupts,chardev=qtest,log=none"});
    append(words, share("host", "/", false));
    append(words, share("run", directory, false));
    append(words, share("work", fs::current_path(), true));
    // This bridge gives the card the preloaded model's addresses, from 3b:00.0.
    append(words, {"-device", "pxb,id=slot,bus_nr=0x3a,addr=10"});
    for (unsigned port = 0; port < functions.size(); ++port) {
        append(words, {"-device",
                       fmt::format(
                           "x-pci-proxy-dev,id=port{0},bus=slot,addr=0.{0},multifunction=on,fd={1}",
                           port, connect_to(functions[port], qemus))});
    }
    sigset_t none;
    sigemptyset(&none);
    qemu_.emplace(words, ChildProcess::Options{.capture_output = true,
                                               .dies_with_parent = true,
                                               .own_process_group = true,
                                               .signal_mask = &none});
    proxy_.emplace(directory, std::span(ram_.data(), ram_.size()), std::move(functions),
                   std::move(qtest));
}

void Machine::listen() {
    while (const auto line = qemu_->read_line(ChildProcess::Clock::time_point())) {
        messages_ += *line + "\n";
    }
}

std::string Machine::last_words() {
    qemu_->end();
    listen();
    std::deque<std::string> lines;
    std::ifstream console(console_);
    for (std::string line; std::getline(console, line);) {
        std::erase(line, '\r');
        lines.push_back(line);
        if (lines.size() > console_lines) {
            lines.pop_front();
        }
    }
    std::string words = messages_ + (lines.empty() ? "Its console is empty." : "Its console ends:");
    for (const std::string& line : lines) {
        words += "\n" + line;
    }
    return words;
}

}  // namespace mlxq::guest
