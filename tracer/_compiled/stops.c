/* Handles the most frequent ptrace stops without the Python decoders. _observer/compiled_stops.py sets it up.
 *
 * Each handler mirrors one branch of a decoder, and its comment names that decoder, which is the reference.
 * A handler records nothing until it has resumed the tracee. So if it is unsure, or anything fails before
 * that, it returns false and the Python decoder gets the stop. A failure after that becomes a gap.
 *
 * This module caches nothing. At every stop it reads the same Python objects as the decoders do, by the
 * names in NAMES.
 */
#include "common.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>

enum { AT_ENTRY = 7 << 16 | SIGTRAP << 8 | 0x7F, AT_EXIT = (SIGTRAP | 0x80) << 8 | 0x7F };

/* PROCMAP_QUERY, which came with Linux 6.11. */
struct map_query {
    uint64_t size, query_flags, address, start, end, flags, page_size, offset, inode;
    uint32_t device_major, device_minor, path_size, build_id_size;
    uint64_t path_address, build_id_address;
};
#define MAP_QUERY _IOWR('f', 17, struct map_query)
enum { MAPPING_IS_READABLE = 1, MAPPING_IS_SHARED = 8 };

/* What `configure` was given. An observer process traces one run. */

static PyObject *context, *rows, *callbacks;
static unsigned int architecture;

#define NAMES(X) \
    X(changes) X(enforcer) X(enter) X(event_buffer) X(expected) X(fd_directories) X(fd_directory) \
    X(finish) X(has_fixed_content) X(has_own_memory) X(hook) X(is_as_expected) X(is_nested) \
    X(is_runtime) X(known_results) X(knows_mappings) X(knows_opens) X(last_mapped) X(last_permitted) \
    X(latent_mappings) X(leave) X(mappings) X(max_fds) X(needs_tracee) X(on_event) \
    X(open_process_files) X(opens) X(originals) X(other_threads) X(path) X(paths) X(pending_open) \
    X(pending_transfer) X(permitted) X(pid) X(process) X(process_files) X(recorded_fds) X(repeat) \
    X(report_failure) X(resolver) X(rules) X(ruling) X(sockets) X(stepped) X(syscall) X(system) \
    X(tasks)
#define DECLARE_NAME(name) PyObject *name;
static struct { NAMES(DECLARE_NAME) } names;

/* Python objects. Each helper does nothing and returns NULL, 0 or false once an exception is set, and its
 * result lives until the end of the stop. So a handler needs no clean-up, and `resume` checks for errors. */

static PyObject *temporaries[128];
static size_t temporary_count;

static PyObject *temporary(PyObject *object) {
    if (temporary_count == Py_ARRAY_LENGTH(temporaries)) Py_FatalError("too many objects for one stop");
    return temporaries[temporary_count++] = object;
}

#define TEMPORARY(expression) (PyErr_Occurred() ? NULL : temporary(expression))
#define GET(object, name) get(object, names.name)
#define SET(object, name, value) set(object, names.name, value)
#define CALL(object, name, ...) TEMPORARY(PyObject_CallMethodObjArgs(object, names.name, __VA_ARGS__, NULL))
#define BUILD(...) TEMPORARY(Py_BuildValue(__VA_ARGS__))

static PyObject *get(PyObject *object, PyObject *name) { return TEMPORARY(PyObject_GetAttr(object, name)); }

static void set(PyObject *object, PyObject *name, PyObject *value) {
    if (!PyErr_Occurred()) PyObject_SetAttr(object, name, value);
}

static bool is_true(PyObject *object) { return !PyErr_Occurred() && PyObject_IsTrue(object) > 0; }

static long long integer(PyObject *object) { return PyErr_Occurred() ? 0 : PyLong_AsLongLong(object); }

static PyObject *item(PyObject *tuple, Py_ssize_t index) {
    return TEMPORARY(Py_XNewRef(PyTuple_GetItem(tuple, index)));
}

/* Also returns NULL if the key is missing. */
static PyObject *look_up(PyObject *dict, PyObject *key) {
    return TEMPORARY(Py_XNewRef(PyDict_GetItemWithError(dict, key)));
}

static bool equals(PyObject *one, PyObject *other) {
    return !PyErr_Occurred() && PyObject_RichCompareBool(one, other, Py_EQ) > 0;
}

/* One stop. */

enum kind { OPEN, MAP, READ, WRITE, CLOSE, PROTECT };

struct stop {
    pid_t tid;
    PyObject *task, *process;
    struct syscall_info info;
    /* From the syscall's row: its name, the position of its path or fd, and its PathArg or Operation. */
    PyObject *name, *parameter;
    int position;
    bool is_resumed;
};

static bool resume(struct stop *stop, int request) {
    if (PyErr_Occurred()) return false;
    ptrace(request, stop->tid, NULL, NULL); /* If the tracee was killed, waitpid reports that next. */
    return stop->is_resumed = true;
}

/* ptrace.call_entry */
static PyObject *syscall_entry(struct stop *stop) {
    uint64_t *it = stop->info.arguments;
    return BUILD("IKKKKKKK", architecture, stop->info.number, it[0], it[1], it[2], it[3], it[4], it[5]);
}

static PyObject *new_syscall(struct stop *stop) {
    uint64_t *it = stop->info.arguments;
    PyObject *arguments = BUILD("KKKKKK", it[0], it[1], it[2], it[3], it[4], it[5]);
    return CALL(callbacks, syscall, context, stop->task, stop->name, arguments);
}

static bool is_permitted(PyObject *event) {
    PyObject *enforcer = GET(context, enforcer);
    if (enforcer == Py_None) return true;
    PyObject *rules = GET(enforcer, rules);
    return is_true(GET(CALL(rules, ruling, event), permitted));
}

static void repeat_event(struct stop *stop, PyObject *event) {
    PyObject *event_buffer = GET(context, event_buffer);
    CALL(event_buffer, repeat, stop->process, stop->name, event);
}

/* An fd's link in /proc, as `PathResolver.fd_link` finds it. */
struct fd_link {
    int directory;
    char name[48];
    PyObject *target;
};

static bool read_fd_link(struct stop *stop, uint32_t fd, struct fd_link *link) {
    PyObject *resolver = GET(context, resolver);
    if (is_true(GET(resolver, is_nested))) return false;
    PyObject *directory = look_up(GET(resolver, fd_directories), GET(stop->task, fd_directory));
    link->directory = directory ? integer(directory) : AT_FDCWD;
    if (directory) snprintf(link->name, sizeof link->name, "%u", fd);
    else snprintf(link->name, sizeof link->name, "/proc/%d/fd/%u", stop->tid, fd);
    char target[PATH_MAX];
    ssize_t length = readlinkat(link->directory, link->name, target, sizeof target);
    if (length <= 0 || length == sizeof target) return false;
    return (link->target = TEMPORARY(PyBytes_FromStringAndSize(target, length)));
}

/* Returns NULL for a string that is unreadable or unusually long. */
static PyObject *read_string(struct stop *stop, uint64_t address) {
    char text[512];
    struct iovec local = {text, sizeof text};
    size_t rest_of_page = 4096 - address % 4096, first = Py_MIN(rest_of_page, sizeof text);
    /* Touch the next page only if the string goes on there. */
    struct iovec remote[] = {{(void *)address, first}, {(void *)(address + first), sizeof text - first}};
    for (int parts = 1; parts <= 2; parts++) {
        ssize_t length = process_vm_readv(stop->tid, &local, 1, remote, parts, 0);
        if (length > 0 && memchr(text, 0, length)) return TEMPORARY(PyBytes_FromString(text));
    }
    return NULL;
}

/* KnownResults.earlier_open */
static PyObject *earlier_open(PyObject *known, PyObject *text, PyObject *flags) {
    PyObject *entry = look_up(GET(known, opens), TEMPORARY(PyTuple_Pack(2, text, flags)));
    if (!entry) return NULL;
    PyObject *event = item(entry, 0), *stamp = item(entry, 1);
    struct stat found;
    if (stat(PyBytes_AsString(text), &found)) return stamp == Py_None ? event : NULL;
    long long ctime = found.st_ctim.tv_sec * 1000000000LL + found.st_ctim.tv_nsec;
    unsigned long long device = found.st_dev, inode = found.st_ino;
    return equals(stamp, BUILD("KKL", device, inode, ctime)) ? event : NULL;
}

/* KnownResults.will_repeat_open */
static bool will_repeat_open(struct stop *stop, PyObject *known, uint64_t address, PyObject *text) {
    if (!is_true(GET(known, knows_opens)) || !is_true(GET(stop->process, has_own_memory))) return false;
    PyObject *pid = GET(stop->process, pid), *files = look_up(GET(known, process_files), pid);
    if (!files) files = CALL(known, open_process_files, pid);
    int maps = integer(item(files, 0)), fds = integer(item(files, 1));
    char path[PATH_MAX];
    struct map_query query = {
        .size = sizeof query, .address = address, .path_size = sizeof path, .path_address = (uintptr_t)path};
    struct stat fd_directory;
    if (PyErr_Occurred() || ioctl(maps, MAP_QUERY, &query) || fstat(fds, &fd_directory)) return false;
    return address + PyBytes_Size(text) + 1 <= query.end
        && (query.flags & (MAPPING_IS_READABLE | MAPPING_IS_SHARED)) == MAPPING_IS_READABLE
        && fd_directory.st_size < integer(GET(known, max_fds))
        && (!query.inode || is_true(CALL(known, has_fixed_content, BUILD("y", path))));
}

/* OpenFile._begin_reading */
static bool enter_open(struct stop *stop) {
    uint64_t address = stop->info.arguments[stop->position];
    int bits = stop->info.arguments[stop->position + 1] & 0x7FFFFFFF;
    if (bits & (O_ACCMODE | O_TRUNC | O_CREAT) || is_true(GET(stop->process, other_threads))) return false;
    PyObject *known = GET(context, known_results), *flags = BUILD("i", bits);
    PyObject *text = read_string(stop, address);
    if (!text) return false;
    PyObject *seen = known == Py_None ? NULL : earlier_open(known, text, flags);
    if (seen ? !is_permitted(seen) : GET(context, enforcer) != Py_None) return false;
    if (seen && will_repeat_open(stop, known, address, text)) {
        if (resume(stop, PTRACE_CONT)) repeat_event(stop, seen);
    } else if (resume(stop, PTRACE_SYSCALL)) {
        PyObject *call = new_syscall(stop), *earlier = seen ? seen : Py_None;
        SET(stop->task, finish, CALL(callbacks, pending_open, call, stop->parameter, text, flags, earlier));
    }
    return stop->is_resumed;
}

/* KnownResults.will_map, for a file that it has already found to be a fixed system file. */
static bool will_map(struct stop *stop, PyObject *known, struct fd_link *link) {
    uint64_t *it = stop->info.arguments, address = it[0], length = it[1], flags = it[3], offset = it[5];
    struct stat found;
    return !address && !offset && it[2] == PROT_READ && length && length <= 1 << 30
        && (flags == MAP_PRIVATE || flags == (MAP_PRIVATE | MAP_DENYWRITE) || flags == MAP_SHARED)
        && is_true(GET(known, knows_mappings)) && !is_true(GET(stop->process, other_threads))
        && !fstatat(link->directory, link->name, &found, AT_SYMLINK_NOFOLLOW) && found.st_mode & S_IRUSR;
}

/* map_file. A mapping of fd 0 may have to be reported as one of /dev/stdin. */
static bool enter_map(struct stop *stop) {
    uint64_t *it = stop->info.arguments;
    uint32_t fd = it[4];
    struct fd_link link;
    if ((it[3] & MAP_SHARED && it[2] & PROT_WRITE) || !fd || !read_fd_link(stop, fd, &link)) return false;
    if (equals(link.target, GET(stop->process, last_mapped))) {
        PyObject *changed = GET(GET(context, system), paths);
        return changed && !PySet_Contains(changed, link.target) && resume(stop, PTRACE_CONT);
    }
    PyObject *known = GET(context, known_results);
    PyObject *seen = known == Py_None ? NULL : look_up(GET(known, mappings), link.target);
    if (!seen || !will_map(stop, known, &link) || !is_permitted(seen) || !resume(stop, PTRACE_CONT))
        return false;
    repeat_event(stop, seen);
    SET(stop->process, last_mapped, link.target);
    return true;
}

/* TransferBytes, for an fd that is in the cache of recorded fds. */
static bool enter_recorded_transfer(struct stop *stop, uint32_t fd, PyObject *cached, bool is_write) {
    PyObject *file = item(cached, 0), *enforcer = GET(context, enforcer);
    if (!equals(item(cached, 1), GET(context, changes))) return false;
    if (is_write && GET(context, originals) != Py_None) return false;
    if (enforcer != Py_None && look_up(GET(enforcer, last_permitted), stop->parameter) != file) return false;
    /* As in Tracee.resume_at_entry, the fd can be examined while the syscall runs. */
    if (enforcer == Py_None && !is_true(GET(stop->process, other_threads))) resume(stop, PTRACE_SYSCALL);
    struct fd_link link;
    if (!read_fd_link(stop, fd, &link) || !equals(GET(file, path), link.target)) {
        if (stop->is_resumed) CALL(callbacks, enter, stop->task, syscall_entry(stop));
        return stop->is_resumed;
    }
    if (!stop->is_resumed && !resume(stop, PTRACE_SYSCALL)) return false;
    PyObject *call = new_syscall(stop), *source = is_write ? Py_None : file;
    SET(stop->task, finish, CALL(callbacks, pending_transfer, call, source, is_write ? file : Py_None));
    return true;
}

/* TransferBytes. A pipe or a system file needs no exit stop. */
static bool enter_transfer(struct stop *stop, bool is_write) {
    uint32_t fd = stop->info.arguments[stop->position];
    PyObject *cached = look_up(GET(stop->process, recorded_fds), TEMPORARY(PyLong_FromUnsignedLong(fd)));
    if (cached) return enter_recorded_transfer(stop, fd, cached, is_write);
    struct fd_link link;
    if (!read_fd_link(stop, fd, &link)) return false;
    bool is_socket = !strncmp(PyBytes_AsString(link.target), "socket:", 7);
    if (is_socket && GET(context, sockets) != Py_None) return false;
    return is_true(CALL(context, is_runtime, link.target)) && resume(stop, PTRACE_CONT);
}

static bool enter(struct stop *stop) {
    if (!get_syscall_info(stop->tid, INFO_AT_SECCOMP, &stop->info)) return false;
    if (stop->info.architecture != architecture) return false;
    PyObject *row = look_up(rows, TEMPORARY(PyLong_FromUnsignedLongLong(stop->info.number)));
    if (!row) return false;
    enum kind kind = integer(item(row, 0));
    stop->name = item(row, 1), stop->position = integer(item(row, 2)), stop->parameter = item(row, 3);
    switch (kind) {
    case OPEN: return enter_open(stop);
    case MAP: return enter_map(stop);
    case READ:
    case WRITE: return enter_transfer(stop, kind == WRITE);
    case CLOSE: /* CloseFd */
        return !is_true(GET(stop->process, other_threads)) && resume(stop, PTRACE_CONT);
    case PROTECT: /* protect */
        return !is_true(GET(stop->process, latent_mappings)) && resume(stop, PTRACE_CONT);
    }
    return false;
}

/* Resumes the tracee before its exit handler runs, if that needs nothing more from it than the result.
 * That is so for every PendingTransfer, and for a PendingReadOnlyOpen whose fd has the expected path. */
static bool leave(struct stop *stop) {
    PyObject *finish = GET(stop->task, finish);
    PyObject *type = finish ? (PyObject *)Py_TYPE(finish) : Py_None;
    bool is_open = type == GET(callbacks, pending_open);
    if (!is_open && type != GET(callbacks, pending_transfer)) return false;
    if (is_open && (GET(finish, expected) == Py_None || is_true(GET(finish, needs_tracee)))) return false;
    if (!get_syscall_info(stop->tid, INFO_AT_EXIT, &stop->info)) return false;
    struct fd_link link;
    if (is_open && (stop->info.result < 0 || !read_fd_link(stop, stop->info.result, &link))) return false;
    if (is_open && !equals(link.target, GET(finish, expected))) return false;
    if (!resume(stop, PTRACE_CONT)) return false;
    if (is_open) SET(finish, is_as_expected, Py_True);
    CALL(callbacks, leave, stop->task, TEMPORARY(PyLong_FromLongLong(stop->info.result)));
    return true;
}

/* PtraceLoop._stopped */
static bool handle_syscall_stop(struct stop *stop, bool is_entry) {
    stop->task = look_up(GET(context, tasks), TEMPORARY(PyLong_FromLong(stop->tid)));
    if (!stop->task) return false;
    stop->process = GET(stop->task, process);
    if (is_true(GET(stop->process, stepped)) || GET(stop->process, hook) != Py_None) return false;
    if (GET(GET(context, event_buffer), on_event) != Py_None) return false;
    return is_entry ? enter(stop) : leave(stop);
}

/* Turns the exception into a gap, as SyscallDispatcher does with that of a decoder. */
static void report_failure(struct stop *stop) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    temporary(type), temporary(error), temporary(traceback);
    CALL(callbacks, report_failure, stop->task, error);
}

/* Returns 1 if the stop was handled, 0 if it is left to the decoders, and -1 with an exception. */
static int handle_status(pid_t tid, int status) {
    if (status != AT_ENTRY && status != AT_EXIT) return 0;
    struct stop stop = {.tid = tid};
    bool is_handled = handle_syscall_stop(&stop, status == AT_ENTRY);
    if (PyErr_Occurred() && stop.is_resumed) report_failure(&stop);
    /* Raise an AttributeError, or a renamed attribute would only make this module slow. */
    else if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_AttributeError)) PyErr_Clear();
    while (temporary_count) Py_XDECREF(temporaries[--temporary_count]);
    return PyErr_Occurred() ? -1 : is_handled;
}

/* The module. stops.pyi describes its functions. */

static PyObject *handle(PyObject *module, PyObject *arguments) {
    int tid, status;
    if (!PyArg_ParseTuple(arguments, "ii", &tid, &status)) return NULL;
    int outcome = handle_status(tid, status);
    return outcome < 0 ? NULL : PyBool_FromLong(outcome);
}

/* The tracee may run on the other hardware thread of this core, which a busy loop would slow down. */
static void relax(void) {
#ifdef __x86_64__
    for (int count = 0; count < 16; count++) __builtin_ia32_pause();
#endif
}

/* time.monotonic */
static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static PyObject *serve(PyObject *module, PyObject *arguments) {
    long long max_stops;
    int max_spins, handled = 0;
    double until;
    if (!PyArg_ParseTuple(arguments, "Lid", &max_stops, &max_spins, &until)) return NULL;
    for (int spins = 0; spins <= max_spins; spins++) {
        int status;
        pid_t tid = waitpid(-1, &status, __WALL | WNOHANG);
        if (tid < 0) return PyErr_SetFromErrno(PyExc_OSError);
        if (!tid) {
            relax();
            continue;
        }
        int outcome = handled < max_stops && now() < until ? handle_status(tid, status) : 0;
        if (outcome <= 0) return outcome ? NULL : Py_BuildValue("iii", tid, status, handled);
        handled++, spins = -1;
    }
    return Py_BuildValue("iii", 0, 0, handled);
}

static PyObject *configure(PyObject *module, PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "OIOO", &context, &architecture, &rows, &callbacks)) return NULL;
    Py_INCREF(arguments); /* The objects are needed for as long as the process lives. */
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"configure", configure, METH_VARARGS},
    {"handle", handle, METH_VARARGS},
    {"serve", serve, METH_VARARGS},
    {NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "stops", NULL, -1, functions};

PyMODINIT_FUNC PyInit_stops(void) {
#define MAKE_NAME(name) if (!(names.name = PyUnicode_InternFromString(#name))) return NULL;
    NAMES(MAKE_NAME)
    PyObject *module = create_module(&definition);
#define ADD_KIND(kind) if (module && PyModule_AddIntMacro(module, kind)) Py_CLEAR(module);
    ADD_KIND(OPEN) ADD_KIND(MAP) ADD_KIND(READ) ADD_KIND(WRITE) ADD_KIND(CLOSE) ADD_KIND(PROTECT)
    return module;
}
