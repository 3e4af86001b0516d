/* PTRACE_GET_SYSCALL_INFO, which the headers of an older system lack. */
#include <stdbool.h>
#include <stdint.h>
#include <sys/ptrace.h>
#include <sys/types.h>

enum { GET_SYSCALL_INFO = 0x420E, INFO_AT_EXIT = 2, INFO_AT_SECCOMP = 3 };

struct syscall_info {
    uint8_t kind, padding[3];
    uint32_t architecture;
    uint64_t instruction_pointer, stack_pointer;
    union {
        uint64_t number;
        int64_t result;
    };
    uint64_t arguments[6];
};

/* Returns false if the tracee is not in that kind of stop, as after a kill. */
static bool get_syscall_info(pid_t tid, int kind, struct syscall_info *info) {
    return ptrace(GET_SYSCALL_INFO, tid, sizeof *info, info) > 0 && info->kind == kind;
}
