// Makes the manual page mlxq(1) from the descriptions that --help prints. It is a header because
// each file that includes CLI11 is slow to compile.
#pragma once

#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include <sstream>
#include <string>

namespace mlxq {
namespace roff {

inline std::string escaped(const std::string& text) {
    std::string result = text.starts_with('.') ? "\\&" : "";
    for (const char letter : text) {
        switch (letter) {
        case '\\':
            result += "\\e";
            break;
        case '-':
            result += "\\-";
            break;
        case '\'':
            result += "\\(aq";
            break;
        case '`':
            result += "\\(ga";
            break;
        default:
            result += letter;
        }
    }
    return result;
}

// Prose is filled. Indented lines, which are examples and tables, stay as they are.
inline std::string paragraphs(const std::string& text) {
    std::string result;
    std::istringstream lines(text);
    bool verbatim = false;
    for (std::string line; std::getline(lines, line);) {
        if (line.starts_with(' ') != verbatim) {
            verbatim = !verbatim;
            result += verbatim ? ".EX\n" : ".EE\n";
        }
        result += line.empty() ? ".sp\n" : escaped(line) + "\n";
    }
    return result + (verbatim ? ".EE\n" : "");
}

inline std::string usage(const CLI::App& command, const std::string& name) {
    const std::string line = CLI::Formatter().make_usage(&command, name);
    const size_t start = line.find(name);
    return fmt::format(".B {}\n", escaped(line.substr(start, line.find('\n', start) - start)));
}

inline std::string options(const CLI::App& command) {
    const CLI::Formatter formatter;
    std::string result;
    for (const CLI::Option* option : command.get_options()) {
        if (!option->get_group().empty() && option != command.get_help_ptr()) {
            result += fmt::format(".TP\n\\fB{}\\fR{}\n{}", escaped(option->get_name(false, true)),
                                  escaped(formatter.make_option_opts(option)),
                                  paragraphs(option->get_description()));
        }
    }
    return result;
}

inline std::string section(const CLI::App& command, const std::string& name) {
    return fmt::format("{}.PP\n{}{}.PP\n{}", usage(command, name),
                       paragraphs(command.get_description() + "."), options(command),
                       paragraphs(command.get_footer()));
}

}  // namespace roff

inline std::string manual_page(const CLI::App& app) {
    std::string page = ".TH MLXQ 1 \"\" \"mlxq " MLXQ_VERSION "\"\n.nh\n.ad l\n";
    page += ".SH NAME\nmlxq \\- " + roff::escaped(app.get_description()) + "\n";
    page += ".SH SYNOPSIS\n" + roff::section(app, "mlxq") + ".SH COMMANDS\n";
    page += "Each takes \\fB\\-\\-help\\fR, which prints its part of this page.\n";
    for (const CLI::App* command : app.get_subcommands({})) {
        page += ".SS " + command->get_name() + "\n";
        page += roff::section(*command, "mlxq " + command->get_name());
        for (const CLI::App* inner : command->get_subcommands({})) {
            const std::string name = command->get_name() + " " + inner->get_name();
            page += ".SS " + name + "\n" + roff::section(*inner, "mlxq " + name);
        }
    }
    return page + R"(.SH EXIT STATUS
Unless a command says otherwise: 0 for success, 1 for failure, and 2 for a mistake in the arguments.
.SH ENVIRONMENT
.TP
.B MLXQ_AUTOLOAD
Where mlxq is in EAL's plugin directory, 0 leaves the cards to the stock drivers.
.TP
.B XDG_CACHE_HOME
Where a plugin is copied that lies under a world-writable directory.
.SH SEE ALSO
The manual, which starts at \fIshare/doc/mlxq/README.md\fR under the installation's prefix.
)";
}

}  // namespace mlxq
