"""Entry point of the observer's process. Its one argument is the descriptor of the recorder's socket."""

import os
import signal
import socket
import sys
from contextlib import suppress

from tracewake.policy._patterns import Places
from tracewake.records import TracewakeError
from tracewake.records._text import printable
from tracewake.tracer._observer.kit import Kit
from tracewake.tracer._observer.observer import Observer
from tracewake.tracer._protocol import Channel, Failed, Order, Start
from tracewake.tracer._sandbox import HOME, WORKSPACE, namespace


def main(descriptor: int) -> int:
    os.set_inheritable(descriptor, False)
    # The first process of a namespace gets no signal from inside unless it has a handler for it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    channel: Channel[Order] = Channel(socket.socket(fileno=descriptor), Order)
    try:
        start = channel.receive()
        assert isinstance(start, Start)
        kit = Kit(start, Places(WORKSPACE, HOME))
        Observer(channel, kit, namespace.enter(start.sandbox, channel.connection)).run()
    except (EOFError, ConnectionError):
        return 1  # The recorder is gone. Exiting takes the candidate along.
    except Exception as error:
        message = str(error) if isinstance(error, TracewakeError) else f"the observer failed: {error!r}"
        with suppress(OSError):
            channel.send(Failed(printable(message)))
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1])))
