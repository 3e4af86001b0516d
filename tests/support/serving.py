"""A real `tracewake serve`, a stand-in for a model's endpoint, and screenshots."""

import io
import json
import os
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
from PIL import Image

from support import TRACEWAKE


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    keys: dict[str, str]

    def client(self, name="agent"):
        headers = {"Authorization": f"Bearer {self.keys[name]}"} if name else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)


@contextmanager
def serving(home, *options, port=0, **environment):
    command = [*TRACEWAKE, "serve", "--port", str(port), *map(str, options)]
    environment = os.environ | environment | {"TRACEWAKE_HOME": str(home)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            keys = Path(process.stdout.readline().removeprefix("API keys are in ").strip())
            url = process.stdout.readline().split()[-1]
            lines = (line.split() for line in keys.read_text().splitlines() if not line.startswith("#"))
            yield Server(process, url, {name: key for name, _, key in lines})
        finally:
            process.terminate()


def _echo(text):
    return (
        int(text) if text.isdigit() else 200,
        {},
        {"model": "echo", "choices": [{"message": {"content": text}}]},
    )


class _Echo(BaseHTTPRequestHandler):
    """It answers with the last message that it was sent, or with the status that this names.

    A request that has `reply` gets the status, headers and body that are given there.
    """

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        fields = json.loads(request)
        status, headers, body = fields.get("reply") or _echo(fields["messages"][-1]["content"])
        answer = (body if isinstance(body, str) else json.dumps(body, indent=1)).encode()
        self.server.exchanges.append((self.path, self.headers["Authorization"], request, answer))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass


@contextmanager
def echo_model():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Echo) as server:
        server.exchanges, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def asking(answer):
    """A request to which the echo model gives this answer."""
    content = answer if isinstance(answer, str) else json.dumps(answer)
    return {"model": "echo", "messages": [{"role": "user", "content": content}]}


def screenshot(colour, size=(640, 400), form="PNG"):
    Image.new("RGB", size, colour).save(image := io.BytesIO(), form)
    return image.getvalue()
