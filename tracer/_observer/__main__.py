"""Entry point of the observer process.

The one argument is the fd of the socket to the recorder. In a container there is no argument, and the
observer uses its standard input and output. So it does with `--attached`, in somebody else's container.
"""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import BuiltinImporter, FrozenImporter

if __name__ == "__main__":
    gc.set_threshold(50_000)  # As in the command line: collecting would take a tenth of the imports' time.

from tracewake.policy._matching.paths import PatternRoots
from tracewake.records import TracewakeError
from tracewake.records._support.debug import debug_traceback
from tracewake.records._support.text import decode, printable
from tracewake.tracer._ipc.channel import MessageChannel
from tracewake.tracer._ipc.messages import ObserverCommand, ObserverFailed, StartRun
from tracewake.tracer._kernel import libc
from tracewake.tracer._observer.bootstrap import ObserverBootstrap
from tracewake.tracer._observer.observer import Observer
from tracewake.tracer._sandbox import container, host

_CHANNEL_FD = 3


def main(arguments: list[str], *, expects_host: bool = False) -> int:
    # Remove Python's handler. Tracees can send PID 1 only the signals that it has a handler for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # If the caller left SIGCHLD ignored, the kernel would not signal the tracees' stops.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if is_attached := arguments == ["--attached"]:
        arguments = []
    elif arguments:
        os.dup2(int(arguments[0]), _CHANNEL_FD)
        # The command must not inherit the caller's other fds.
        libc.close_from(_CHANNEL_FD + 1)
    wire = socket.socket(fileno=_CHANNEL_FD) if arguments else container.StandardStreams()
    os.set_inheritable(wire.fileno(), False)
    channel: MessageChannel[ObserverCommand] = MessageChannel(wire, ObserverCommand)
    try:
        if is_attached:
            from tracewake.tracer._observer.attached import AttachedObserver
            from tracewake.tracer._sandbox import attached

            attached.greet(wire)
        else:
            _load_while_waiting(wire.fileno(), expects_host)
        start = channel.receive()
        assert isinstance(start, StartRun)
        settings, is_host = start.sandbox, start.sandbox.mode.is_host
        roots = PatternRoots(decode(settings.candidate_workspace), decode(settings.home))
        bootstrap = ObserverBootstrap(start, roots)
        enter_sandbox = container.enter
        if arguments and not is_host:
            from tracewake.tracer._sandbox import namespace

            enter_sandbox = namespace.enter
        gc.freeze()  # The modules are never garbage, and a tracee would wait while they are searched.
        gc.enable()
        # Disable imports from files: in the sandbox, the command may be able to write to sys.path.
        sys.meta_path[:] = BuiltinImporter, FrozenImporter
        if is_attached:
            AttachedObserver(channel, bootstrap, attached.enter(settings)).run()
            return 0
        sandbox_context = host.enter(settings) if is_host else enter_sandbox(start, channel)
        Observer(channel, bootstrap, sandbox_context).run()
    except (EOFError, ConnectionError):
        return 1  # The recorder is gone. Exiting kills the tracees.
    except Exception as error:
        debug_traceback(error)
        message = str(error) if isinstance(error, TracewakeError) else f"the observer failed: {error!r}"
        with suppress(OSError):
            channel.send(ObserverFailed(printable(message)))
        return 1
    return 0


def _load_while_waiting(wire: int, expects_host: bool) -> None:
    """Load what the run will probably need, for as long as the recorder is still starting."""
    likely = {
        "_sandbox.namespace": not expects_host,
        "_syscalls.socket_watcher": expects_host,
        "_fs.git_survey": os.path.lexists(".git"),
        "_observer.agents.reporter": expects_host,
    }
    for name, is_likely in likely.items():
        if is_likely and not select.select([wire], [], [], 0)[0]:
            import_module(f"tracewake.tracer.{name}")


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))
