// What the files of questions.cpp share.
#pragma once

#include <fmt/core.h>
#include <infiniband/mlx5dv.h>

#include <cerrno>
#include <memory>
#include <string>

// Prints `name: answer`. A line never holds an address or an object's number.
void say(const std::string& name, const std::string& answer);
// "ok", or the errno's name.
std::string outcome(int error);
// Stops the program if a request that later questions depend on has failed.
void need(bool succeeded, const char* what);

template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

// Says whether an object was made. It lives as long as the result.
template <typename T>
Owned<T> made(const std::string& name, T* object, int (*destroy)(T*)) {
    say(name, outcome(object != nullptr ? 0 : errno));
    return {object, destroy};
}

template <typename T>
Owned<T> needed(T* object, int (*destroy)(T*)) {
    need(object != nullptr, "make an object");
    return {object, destroy};
}

// An open RDMA device. Its methods return null and set errno if the kernel refuses.
struct Card {
    explicit Card(const std::string& name);

    ibv_qp* create_qp(unsigned sends, unsigned receives, uint32_t flags = 0,
                      mlx5dv_qp_init_attr options = {}) const;
    ibv_wq* create_wq(unsigned wqes = 64, unsigned segments = 1, uint32_t flags = 0,
                      mlx5dv_wq_init_attr options = {}) const;
    ibv_rwq_ind_table* create_table(ibv_wq* wq, unsigned log_size) const;
    ibv_qp* create_rss_qp(ibv_rwq_ind_table* table, uint64_t fields, uint32_t flags = 0,
                          uint8_t key_size = 40,
                          uint8_t function = IBV_RX_HASH_FUNC_TOEPLITZ) const;

    Owned<ibv_context> context;
    Owned<ibv_pd> pd;
    Owned<ibv_cq> cq;
};

void ask_about_device(const Card& card);
void ask_about_port(const Card& card);
void ask_about_options(const Card& card);
void ask_about_objects(const Card& card);
void ask_about_steering(const Card& card);
void ask_about_link(const std::string& interface);
void ask_about_statistics(const std::string& interface);
void ask_for_changes(const std::string& interface);
// Returns once the carrier has followed.
void set_interface_up(const std::string& interface, bool up);
int set_mtu(const std::string& interface, int mtu);
