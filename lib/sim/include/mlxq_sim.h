/* The software ConnectX, as seen by a program that runs under `mlxq sim`.
 *
 * The model is preloaded, so do not link against it. Look the functions up instead:
 *
 *     __typeof__(mlxq_sim_step) *step = dlsym(RTLD_DEFAULT, "mlxq_sim_step");
 *
 * Every function may be called from any thread. Ports are numbered from 0, as in "sim0".
 */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Queues a frame, without its CRC, for the next step to receive. Needs --stepped.
 * Returns 0, -ENODEV (no such port), -EINVAL (under 14 bytes), -EMSGSIZE (over 65,535 bytes),
 * -ENOBUFS (65,536 frames are waiting) or -ENOTSUP (not stepped, or another --wire). */
int mlxq_sim_inject(unsigned port, const void* frame, size_t length);

/* Does all pending work. A frame that finds no buffer is dropped. Needs --stepped.
 * Returns the number of frames taken from the wire or sent to it, or -ENOTSUP. */
int mlxq_sim_step(void);

/* Takes the oldest frame that the port has sent. Needs --stepped.
 * Returns its length, 0 if there is none, -ENODEV, -ENOTSUP, or -EMSGSIZE if it is longer than
 * `size`, in which case it stays queued. */
int mlxq_sim_capture(unsigned port, void* frame, size_t size);

/* Writes the JSON of --report, as it stands now. Returns its length, as snprintf does. */
int mlxq_sim_report(char* json, size_t size);

/* Plugs the port's cable in or pulls it out. Returns 0 or -ENODEV. */
int mlxq_sim_set_link(unsigned port, int up);

/* Stages a fault, written as for --fault: "tx-error", "link-down,port=1,after=1000,ms=50".
 * `mlxq sim --help` lists them. Counts start from this call, and a fault replaces an earlier one
 * of its name on the same port. Any process of the run may call it.
 * Returns 0, or -EINVAL after a line on stderr that says what is wrong. */
int mlxq_sim_fault(const char* fault);

/* Ends a fault, or calls off one that has not struck: "remove", "tx-stall,port=1", or NULL for all.
 * Queues in error and contexts of a failed device stay so. Returns as mlxq_sim_fault does. */
int mlxq_sim_clear(const char* fault);

/* Flushes the CQEs and packets that the last step wrote out of the processor's caches,
 * for measurements with cold caches. Returns 0, or -ENOTSUP if not stepped or not on x86-64
 * or arm64. */
int mlxq_sim_evict(void);

#ifdef __cplusplus
}
#endif
