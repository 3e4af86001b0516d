"""The observer's process, and the socket to it."""

import queue
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from tracewake.tracer._protocol import Channel, Order, Report

_EXIT_SECONDS = 10


class Link:
    def __init__(self, *, share_input: bool) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # -P: the working folder may be the candidate's, and must not supply the observer's modules.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tracewake.tracer._observer", str(theirs.fileno())],
                stdin=None if share_input else subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._channel: Channel[Report] = Channel(ours, Report)
        # Sending has a thread of its own, so that whoever receives can give an order without blocking.
        self._orders: queue.SimpleQueue[Order | None] = queue.SimpleQueue()
        self._sender = threading.Thread(target=self._send_orders, name="tracewake-orders", daemon=True)
        self._sender.start()

    def send(self, order: Order) -> None:
        """Safe from any thread, and from a signal handler."""
        self._orders.put(order)

    def receive(self) -> Report:
        return self._channel.receive()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> str:
        """Wait until the observer, and with it the candidate, is gone. Says how it ended."""
        self._orders.put(None)
        with suppress(OSError):
            self._channel.connection.shutdown(socket.SHUT_RDWR)
        self._sender.join()
        self._channel.connection.close()
        try:
            code = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
            code = self._process.wait()
        number = -code if code < 0 else code - 128
        return f"was killed by {signal.Signals(number).name}" if 0 < number < 32 else f"exited with {code}"

    def _send_orders(self) -> None:
        with suppress(OSError):  # The receiver learns of the observer's end by itself.
            while (order := self._orders.get()) is not None:
                self._channel.send(order)
