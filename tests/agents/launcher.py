"""launcher.py SOCKET_FD PORT UID COMMAND...: the first program on the made-up machine.

It listens on that machine's loopback and hands the listener to the test, which serves the model from outside.
Then it becomes the command, as an ordinary user.
"""

import os
import socket
import subprocess
import sys

channel_fd, port, uid = map(int, sys.argv[1:4])
if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("An agent may only run in a network namespace that has nothing but a loopback.")
with socket.socket(fileno=channel_fd) as channel, socket.create_server(("127.0.0.1", port)) as listener:
    socket.send_fds(channel, [b"listening"], [listener.fileno()])
if os.geteuid() == 0:
    # For root, bubblewrap covers parts of /proc. An agent's sandbox could then not mount a new one.
    subprocess.run(["mount", "-t", "proc", "proc", "/proc"], check=True)
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
if os.isatty(0):
    os.login_tty(0)
os.execvp(sys.argv[4], sys.argv[4:])
