/* NCCL waits for its peers by spinning, which starves them when sixteen ranks share two cores. The linker sends its
   calls here (--wrap). In a job that only connects, a call that finds nothing to do sleeps for a moment. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static long rest_if(int is_idle, long result) {
    int error = errno;
    if (is_idle && getenv("STANDIN_NO_KERNEL")) usleep(2000);
    errno = error;
    return result;
}

ssize_t __wrap_recv(int fd, void *buffer, size_t size, int flags) {
    ssize_t n = recv(fd, buffer, size, flags);
    return rest_if(n < 0 && errno == EAGAIN, n);
}

int __wrap_accept(int fd, struct sockaddr *address, socklen_t *size) {
    int accepted = accept(fd, address, size);
    return rest_if(accepted < 0 && errno == EAGAIN, accepted);
}

int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout) {
    int ready = poll(fds, count, timeout);
    return rest_if(!ready && !timeout, ready);
}

int __wrap_sched_yield(void) { return rest_if(1, sched_yield()); }
