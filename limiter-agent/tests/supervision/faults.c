/* A preloaded library that brings faults on the real agent, with no hook in the agent.
 *
 * Each file in /run/faults causes one fault, and is removed by it:
 * - Named after a thread, it fails that thread's next clock_gettime().
 * - Named after the start of a file's name ("lists" for lists.jsonl), it makes the next write to that
 *   file claim one byte more than it was given. Rust's write_all() then indexes out of bounds.
 *
 * Two more last for as long as their file does:
 * - "stall" blocks every write under /var/lib.
 * - "tomorrow" sets the wall clock a day ahead.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int take_fault(const char *name) {
    char path[256];
    snprintf(path, sizeof path, "/run/faults/%.*s", (int)strcspn(name, "-."), name);
    return unlink(path) == 0;
}

static int take_write_fault(int fd) {
    char link[64], file[256] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, file, sizeof file - 1) <= 0)
        return 0;
    while (strncmp(file, "/var/lib/", 9) == 0 && access("/run/faults/stall", F_OK) == 0)
        usleep(10000);
    return take_fault(basename(file));
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    char thread[16] = {0};
    prctl(PR_GET_NAME, thread);
    if (take_fault(thread)) {
        errno = EINVAL;
        return -1;
    }
    int status = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && access("/run/faults/tomorrow", F_OK) == 0)
        time->tv_sec += 86400;
    return status;
}

ssize_t write(int fd, const void *bytes, size_t length) {
    return take_write_fault(fd) ? length + 1 : syscall(SYS_write, fd, bytes, length);
}

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    return take_write_fault(fd) ? length + 1 : syscall(SYS_pwrite64, fd, bytes, length, offset);
}
