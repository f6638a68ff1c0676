// How a C++ class stands behind one of libfabric's handles.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <atomic>
#include <stdexcept>
#include <string>

namespace mlxq::fabric {

// A failure that the user must mend. It is printed, since callers show only its code.
struct Error : std::runtime_error {
    Error(int code, const std::string& message) : std::runtime_error(message), code(code) {}

    int code;
};

// One line on stderr.
void say(const std::string& line);
// Prints the exception that is being handled, and returns its negative code.
int report_exception();

template <typename Result, typename... Arguments>
using Function = Result (*)(Arguments...);

// Converts to any function pointer of a libfabric operations table, as a function that returns
// -FI_ENOSYS.
inline constexpr struct {
    template <typename Result, typename... Arguments>
    constexpr operator Function<Result, Arguments...>() const {
        return [](Arguments...) -> Result { return -FI_ENOSYS; };
    }
} unsupported;

template <auto method>
struct Call;

template <typename Class, typename Method, Method Class::*method>
struct Call<method> {
    template <typename Result, typename Handle, typename... Arguments>
    constexpr operator Function<Result, Handle*, Arguments...>() const {
        return [](Handle* handle, Arguments... arguments) -> Result {
            try {
                return (Class::of(handle).*method)(arguments...);
            } catch (const std::exception&) {
                return report_exception();
            }
        };
    }
};

// Converts a method to such a function pointer. The method takes the arguments after the handle,
// and an exception becomes an error code.
template <auto method>
inline constexpr Call<method> call;

// A reference to an object. While one exists, closing the object fails with -FI_EBUSY.
template <typename Used>
class Use {
public:
    explicit Use(Used& used) : used_(used) { ++used_.users; }
    Use(const Use&) = delete;
    ~Use() { --used_.users; }

    Used* operator->() const { return &used_; }
    Used& operator*() const { return used_; }

private:
    Used& used_;
};

template <typename Derived, typename Handle>
class Object : public Handle {
public:
    Object(const Object&) = delete;

    static Derived& of(Handle* handle) { return *static_cast<Derived*>(handle); }
    static Derived& of(fid_t base) { return of(reinterpret_cast<Handle*>(base)); }
    // Null if it is of another class, or another provider's.
    static Derived* checked(fid_t base) {
        return base != nullptr && base->ops == base_operations() ? &of(base) : nullptr;
    }

    // A derived class overrides these by hiding them, if it supports them.
    int bind(fid_t /*other*/, uint64_t /*flags*/) { return -FI_ENOSYS; }
    int control(int /*command*/, void* /*argument*/) { return -FI_ENOSYS; }

    std::atomic<unsigned> users = 0;

protected:
    Object(size_t kind, void* context) : Handle{} {
        this->fid = {kind, context, base_operations()};
    }

private:
    static int close(fid_t base) {
        if (of(base).users != 0) {
            return -FI_EBUSY;
        }
        delete &of(base);
        return 0;
    }

    static fi_ops* base_operations() {
        static fi_ops operations{.size = sizeof(fi_ops),
                                 .close = close,
                                 .bind = call<&Derived::bind>,
                                 .control = call<&Derived::control>,
                                 .ops_open = unsupported};
        return &operations;
    }
};

}  // namespace mlxq::fabric
