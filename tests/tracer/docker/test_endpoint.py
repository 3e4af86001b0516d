"""Which engine is used, and the ways to reach one."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from support import need, tracewake, write_files
from support.services import need_engine
from tracewake.tracer import Run, RunError, RunOptions
from tracewake.tracer._docker import engine
from tracewake.tracer._docker.endpoint import find_endpoint

VARIABLES = "HOST CONTEXT CONFIG TLS TLS_VERIFY CERT_PATH".split()
DEFAULT = "unix:///var/run/docker.sock"


@pytest.fixture
def choose(monkeypatch, tmp_path):
    """Sets these DOCKER_ variables and no others, with an empty client folder."""

    def choose(**variables):
        for name in VARIABLES:
            monkeypatch.delenv(f"DOCKER_{name}", raising=False)
        for name, value in ({"CONFIG": tmp_path / "client"} | variables).items():
            monkeypatch.setenv(f"DOCKER_{name}", str(value))

    return choose


def add_context(folder, name, host, *, skip_verify=False, certificates=None):
    digest = hashlib.sha256(name.encode()).hexdigest()
    metadata = {"Name": name, "Endpoints": {"docker": {"Host": host, "SkipTLSVerify": skip_verify}}}
    files = {f"tls/{digest}/docker/{name}": data for name, data in (certificates or {}).items()}
    write_files(folder / "contexts", files | {f"meta/{digest}/meta.json": json.dumps(metadata)})


def round_trip(tmp_path):
    """Megabytes go both ways at once, and the evidence is whole."""
    data = os.urandom(3 << 20)
    with Run(RunOptions(workspace=write_files(tmp_path / "workspace", {}), isolation="docker")) as run:
        assert run.exec(["cat"], input=data).stdout == data
    assert run.close().accepted


@pytest.mark.parametrize(
    ("current", "variables", "host"),
    [
        ("", {}, DEFAULT),
        ("one", {}, "unix:///one"),
        ("one", {"HOST": "", "CONTEXT": ""}, "unix:///one"),
        ("one", {"CONTEXT": "two"}, "ssh://me@two.invalid"),
        ("one", {"CONTEXT": "default"}, DEFAULT),
        ("one", {"CONTEXT": "two", "HOST": "unix:///named"}, "unix:///named"),
        ("gone", {"HOST": " engine.invalid "}, "tcp://engine.invalid:2375"),
        ("", {"HOST": "tcp://[::1]:99"}, "tcp://[::1]:99"),
        ("", {"TLS": "1"}, "tcp://localhost:2376"),
    ],
)
def test_the_engine_is_the_one_that_the_docker_command_names(tmp_path, choose, current, variables, host):
    need("docker")
    client = write_files(tmp_path / "client", {"config.json": json.dumps({"currentContext": current})})
    add_context(client, "one", "unix:///one")
    add_context(client, "two", "ssh://me@two.invalid")
    choose(**variables)
    assert find_endpoint().host == host
    if "TLS" not in variables:  # For that, docker wants certificates first.
        command = ["docker", "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]
        assert subprocess.check_output(command, text=True).strip() == host


def test_docker_config_replaces_the_folder_in_the_home(tmp_path, choose, monkeypatch):
    saved = '\ufeff{"currentContext": "mine"}\r\n'
    add_context(write_files(tmp_path / ".docker", {"config.json": saved}), "mine", "unix:///mine")
    monkeypatch.setenv("HOME", str(tmp_path))
    choose(CONFIG="")
    assert find_endpoint().host == "unix:///mine"
    choose()
    assert find_endpoint().host == DEFAULT


@pytest.mark.parametrize(
    ("config", "variables", "cause"),
    [
        ("", {"CONTEXT": "gone"}, "no Docker context named gone"),
        ("{", {}, "config.json: Expecting"),
        ('{"currentContext": 1}', {}, "config.json: Expected"),
        ("", {"HOST": "tcp://127.0.0.1:1", "TLS_VERIFY": "1"}, "there is no .*ca.pem"),
    ],
)
def test_a_broken_choice_never_leads_to_another_engine(tmp_path, choose, config, variables, cause):
    write_files(tmp_path / "client", {"config.json": config})
    choose(**variables)
    with pytest.raises(RunError, match=cause):
        find_endpoint()


@pytest.fixture
def fake_ssh(tmp_path, monkeypatch):
    """Puts a script in the place of ssh. Its arguments go to the file that is returned."""

    def fake_ssh(script):
        source = f'#!/bin/sh\necho "$@" >> {tmp_path}/arguments\nfor remote; do :; done\n{script}\n'
        monkeypatch.setenv("PATH", f"{write_files(tmp_path / 'bin', {'ssh': source})}:{os.environ['PATH']}")
        return tmp_path / "arguments"

    return fake_ssh


def test_a_run_goes_through_the_ssh_program(tmp_path, choose, fake_ssh):
    need_engine(), need("docker")
    path = os.environ["DOCKER_HOST"].removeprefix("unix://")
    arguments, before = fake_ssh('exec sh -c "$remote"'), psutil.Process().children()
    choose(HOST=f"ssh://me@Box.invalid:2222{path}")
    round_trip(tmp_path)
    assert set(arguments.read_text().splitlines()) == {
        f"-T -o ConnectTimeout=30 -l me -p 2222 -- Box.invalid docker --host unix://{path} system dial-stdio"
    }
    assert set(psutil.Process().children()) <= set(before)


def test_what_ssh_complains_of_is_the_cause(choose, fake_ssh):
    arguments = fake_ssh("echo 'Host key verification failed.' >&2; exit 255")
    choose(HOST="ssh://box.invalid")
    with pytest.raises(RunError, match=r"ssh://box.invalid \(Host key verification failed.\)"):
        engine.connect()
    assert "-p" not in arguments.read_text().split(), "the port is left to ssh's own configuration"


def make_certificate(folder):
    """One that is its own authority, for both ends."""
    need("openssl")
    folder.mkdir()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    (folder / "ca.pem").write_bytes((folder / "cert.pem").read_bytes())
    return folder


TLS_PROXY = """
import asyncio, ssl, sys

context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
context.load_cert_chain("cert.pem", "key.pem")
context.verify_mode = ssl.CERT_REQUIRED

async def copy(reader, writer):
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()

async def serve(reader, writer):
    far_reader, far_writer = await asyncio.open_unix_connection(sys.argv[1])
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()

asyncio.run(main())
"""


@pytest.fixture
def tls_engine(tmp_path):
    """The address of the tests' engine behind TLS, and the folder with the certificates that it wants."""
    need_engine()
    folder = make_certificate(tmp_path / "certificates")
    command = [sys.executable, "-c", TLS_PROXY, os.environ["DOCKER_HOST"].removeprefix("unix://")]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as proxy:
        yield f"tcp://127.0.0.1:{int(proxy.stdout.readline())}", folder
        proxy.kill()


def test_a_run_goes_over_tls_with_a_contexts_certificates(tmp_path, choose, tls_engine):
    host, folder = tls_engine
    certificates = {path.name: path.read_bytes() for path in folder.iterdir()}
    add_context(tmp_path / "client", "far", host, certificates=certificates)
    choose(CONTEXT="far")
    round_trip(tmp_path)


def test_the_engine_is_verified_by_its_own_authority_alone(tmp_path, choose, tls_engine, monkeypatch):
    host, folder = tls_engine
    other = make_certificate(tmp_path / "other")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(other / "ca.pem"))
    choose(HOST=host, TLS_VERIFY=1, CERT_PATH=folder)
    engine.connect().close()
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(folder / "cert.pem"))
    (folder / "ca.pem").write_bytes((other / "ca.pem").read_bytes())
    with pytest.raises(RunError, match="certificate verify failed"):
        engine.connect()
    choose(HOST=host, TLS=1, CERT_PATH=folder)
    engine.connect().close()


def test_podman_is_refused_with_the_cause(tmp_path, choose):
    class PodmanVersion(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"ApiVersion": "1.41", "Components": [{"Name": "Podman Engine"}]}')

    with HTTPServer(("127.0.0.1", 0), PodmanVersion) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        choose(HOST=f"tcp://127.0.0.1:{server.server_port}")
        done = tracewake("run", "--isolation", "docker", "--workspace", tmp_path, "--", "true")
        server.shutdown()
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "is Podman" in done.stderr and "--isolation namespace" in done.stderr
