/* The functions of _kernel/ptrace.py and _kernel/libc.py that most stops need, without the cost of ctypes.
 *
 * The Python function of the same name is the reference, and says what each does.
 */
#include "common.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

enum { PAGE_BYTES = 4096, OPENAT2 = 437, NO_SYMLINKS = 4 };

static PyObject *resume(PyObject *module, PyObject *arguments) {
    int kind, tid;
    long number;
    if (!PyArg_ParseTuple(arguments, "iil", &kind, &tid, &number)) return NULL;
    ptrace(kind, tid, NULL, number);
    Py_RETURN_NONE;
}

static bool read_info(PyObject *argument, int kind, struct syscall_info *info) {
    long tid = PyLong_AsLong(argument);
    if (PyErr_Occurred()) return false;
    if (get_syscall_info(tid, kind, info)) return true;
    PyErr_SetNone(PyExc_ProcessLookupError);
    return false;
}

static PyObject *call_entry(PyObject *module, PyObject *tid) {
    struct syscall_info info;
    if (!read_info(tid, INFO_AT_SECCOMP, &info)) return NULL;
    uint64_t *it = info.arguments;
    uint32_t number = info.number;
    return Py_BuildValue("IIKKKKKK", info.architecture, number, it[0], it[1], it[2], it[3], it[4], it[5]);
}

static PyObject *call_result(PyObject *module, PyObject *tid) {
    struct syscall_info info;
    return read_info(tid, INFO_AT_EXIT, &info) ? PyLong_FromLongLong(info.result) : NULL;
}

static PyObject *read_memory(PyObject *module, PyObject *arguments) {
    int tid;
    unsigned long long address, length;
    if (!PyArg_ParseTuple(arguments, "iKK", &tid, &address, &length)) return NULL;
    char data[PAGE_BYTES];
    struct iovec local = {data, sizeof data};
    struct iovec remote = {(void *)address, Py_MIN(length, PAGE_BYTES - address % PAGE_BYTES)};
    ssize_t count = process_vm_readv(tid, &local, 1, &remote, 1, 0);
    return count < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyBytes_FromStringAndSize(data, count);
}

static PyObject *has_no_symlinks(PyObject *module, PyObject *argument) {
    static const uint64_t how[] = {O_PATH | O_DIRECTORY | O_CLOEXEC, 0, NO_SYMLINKS};
    const char *path = PyBytes_AsString(argument);
    if (!path) return NULL;
    int directory = syscall(OPENAT2, AT_FDCWD, path, how, sizeof how);
    if (directory >= 0) close(directory);
    return PyBool_FromLong(directory >= 0);
}

static PyMethodDef functions[] = {
    {"resume", resume, METH_VARARGS},
    {"call_entry", call_entry, METH_O},
    {"call_result", call_result, METH_O},
    {"read_memory", read_memory, METH_VARARGS},
    {"has_no_symlinks", has_no_symlinks, METH_O},
    {NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "calls", NULL, -1, functions};

PyMODINIT_FUNC PyInit_calls(void) { return create_module(&definition); }
