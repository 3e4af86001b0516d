/* What both C modules need. */

/* Use only the stable ABI, so that one build serves Python 3.11 and every later version. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

/* In the headers of 3.12 this macro takes no reference, and 3.11 would then free None. */
#undef Py_RETURN_NONE
#define Py_RETURN_NONE return Py_NewRef(Py_None)

#include <stdbool.h>
#include <stdint.h>
#include <sys/ptrace.h>
#include <sys/types.h>

/* PTRACE_GET_SYSCALL_INFO, which the headers of an older system lack. */
#define GET_SYSCALL_INFO 0x420E
enum { INFO_AT_EXIT = 2, INFO_AT_SECCOMP = 3 };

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

/* setup.py defines SOURCE_CHECKSUM, and __init__.py compares it with that of the source. */
static PyObject *create_module(struct PyModuleDef *definition) {
    PyObject *module = PyModule_Create(definition);
    if (module && PyModule_AddIntMacro(module, SOURCE_CHECKSUM)) Py_CLEAR(module);
    return module;
}
