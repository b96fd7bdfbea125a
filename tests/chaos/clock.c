// Preloaded into a host's processes, to give them a wall clock of their own. No namespace can do that.
// The target of the link OFFSET_LINK is the number of seconds to add. Monotonic clocks stay as they are.
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_REALTIME) {
        int earlier_error = errno;
        char seconds[24] = {0};
        if (readlink(OFFSET_LINK, seconds, sizeof seconds - 1) > 0) {
            time->tv_sec += atol(seconds);
        }
        errno = earlier_error;
    }
    return result;
}
