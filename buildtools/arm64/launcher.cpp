// Runs an arm64 program under QEMU: launcher PROGRAM [ARGUMENT...]
//
// It is linked statically, and hands LD_PRELOAD to the program alone. The host's loader would
// otherwise try to load the arm64 model into QEMU itself, and complain on stderr.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

int main(int argc, char** argv) {
    std::vector<const char*> words{MLXQ_QEMU, "-L", MLXQ_SYSROOT};
    std::string preload;
    if (const char* libraries = std::getenv("LD_PRELOAD")) {
        preload = std::string("LD_PRELOAD=") + libraries;
        words.insert(words.end(), {"-E", preload.c_str()});
        unsetenv("LD_PRELOAD");
    }
    words.insert(words.end(), argv + 1, argv + argc + 1);
    execv(words[0], const_cast<char**>(words.data()));
    std::perror(words[0]);
    return 127;
}
