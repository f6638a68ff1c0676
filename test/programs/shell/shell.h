// Turns functions into commands. A request is a JSON array of a name and the arguments. The reply
// is an array of the result and of whatever the function wrote through its pointers.
#pragma once

#include <dlfcn.h>

#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

namespace shell {

using Json = nlohmann::json;
using Commands = std::map<std::string, std::function<Json(const Json&)>>;

// Hexadecimal in JSON.
struct Bytes : std::vector<uint8_t> {
    using vector::vector;
};
void to_json(Json& json, const Bytes& bytes);
void from_json(const Json& json, Bytes& bytes);

// Storage that is overwritten when the command ends, so a driver that keeps the pointer is caught.
void* borrow(const void* data, size_t size);

template <typename T>
T* borrow(const std::vector<T>& values) {
    return static_cast<T*>(borrow(values.data(), values.size() * sizeof(T)));
}

inline void require(bool condition, const std::string& complaint) {
    if (!condition) {
        throw std::runtime_error(complaint);
    }
}

template <typename T>
struct Argument {
    explicit Argument(const Json& json) : value(json.get<T>()) {}
    const T& get() const { return value; }
    void report(Json&) const {}
    T value;
};

template <typename T>
struct Argument<const T&> : Argument<T> {
    using Argument<T>::Argument;
};

template <>
struct Argument<const char*> : Argument<std::string> {
    using Argument<std::string>::Argument;
    const char* get() const { return value.c_str(); }
};

template <>
struct Argument<void*> : Argument<uintptr_t> {
    using Argument<uintptr_t>::Argument;
    void* get() const { return reinterpret_cast<void*>(value); }
};

template <typename T>
struct Argument<const T*> : Argument<T> {
    using Argument<T>::Argument;
    const T* get() const { return &this->value; }
};

// Left out of the request, it starts as zeros and is returned.
template <typename T>
struct Argument<T*> {
    explicit Argument(const Json& json) : is_output(json.is_null()) {
        if constexpr (requires { from_json(json, value); }) {
            if (!is_output) {
                json.get_to(value);
            }
        }
    }
    T* get() { return &value; }
    void report(Json& reply) const {
        if (is_output) {
            reply.push_back(value);
        }
    }
    T value{};
    bool is_output;
};

template <typename Result, typename... Parameters>
Commands::mapped_type command(Result (*function)(Parameters...)) {
    return [function](const Json& request) {
        size_t taken = 0;
        [[maybe_unused]] const auto next = [&]() -> const Json& {
            static const Json missing;
            return ++taken < request.size() ? request[taken] : missing;
        };
        std::tuple<Argument<Parameters>...> arguments{Argument<Parameters>(next())...};
        return std::apply(
            [&](auto&... each) {
                Json reply = Json::array({nullptr});
                if constexpr (std::is_void_v<Result>) {
                    function(each.get()...);
                } else {
                    reply[0] = function(each.get()...);
                }
                (each.report(reply), ...);
                return reply;
            },
            arguments);
    };
}

#define COMMAND(function) \
    { #function, shell::command(function) }

template <typename Function>
Function* preloaded(const char* name) {
    void* symbol = dlsym(RTLD_DEFAULT, name);
    require(symbol != nullptr, std::string(name) + " is missing: run this under mlxq sim");
    return reinterpret_cast<Function*>(symbol);
}

// A function of mlxq_sim.h.
#define MODEL(function) shell::preloaded<decltype(function)>(#function)

Commands flow_commands();
Commands memory_commands();
Commands port_commands();
Commands traffic_commands();

}  // namespace shell
