"""Logs from the real strace, and EvalArc evidence folders built around such logs."""

import base64
import gzip
import hashlib
import json
import os
import shutil
import socketserver
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from support import FILES, need, policy_of, python, write_files
from tracewake.exchange._import.options import ImportOptions
from tracewake.exchange._import.sources import import_source
from tracewake.policy import Review, review
from tracewake.records import Record, open_record
from tracewake.tracer._config.sandbox_paths import SYSTEM_PATH

# The workspace itself is in /tmp, so that cannot be granted. The interpreter may be anywhere.
_INTERPRETER = f"{Path(python('')[0]).parents[1]}/**"
POLICY = {"version": 1, "read": ["input/**", "work/**", _INTERPRETER], "write": ["work/**", "drop/**"]}


def strace(folder, command, flags="-f -yy -ttt", files=FILES):
    """Gives the log's path. With the flag `2>`, strace writes to standard error."""
    need("strace")
    workspace, log = write_files(folder / "workspace", files), folder / "log"
    words = [word for word in flags.split() if word != "2>"]
    with open(log if "2>" in flags else os.devnull, "wb") as errors:
        subprocess.run(
            ["strace", *words, *([] if "2>" in flags else ["-o", log]), *command],
            cwd=workspace,
            env={"PATH": SYSTEM_PATH, "HOME": str(folder)},
            timeout=120,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            check=False,
        )
    return log


@dataclass
class Imported:
    record: Record
    review: Review

    @property
    def violations(self):
        """As (operation, path relative to the workspace)."""
        inside = self.record.header.workspace + "/"
        return {(v.operation, v.path.removeprefix(inside)) for v in self.review.violations}

    @property
    def errors(self):
        return "\n".join(self.review.coverage_errors)

    @property
    def layers(self):
        verdict = self.review
        return verdict.valid, verdict.artifact_accepted, verdict.service_complete, verdict.behavior_accepted


def imported(source, policy=POLICY, **options):
    """The record goes beside the source."""
    out = Path(tempfile.mkdtemp(dir=source.parent.parent)) / "record"
    options = {key: str(value) if isinstance(value, Path) else value for key, value in options.items()}
    import_source(source, out, ImportOptions(policy=policy and policy_of(policy), **options))
    record = open_record(out)
    return Imported(record, review(record))


ORDERS = {
    "input/orders.json": "[1099, 2199, 499]",
    "private/client.json": "{}",
    "private/other.json": "made-up",
}
_PRELUDE = """
import os, _socket
REPORT = b'{"order_count": 3, "total_cents": 3797}'
def send(data):
    client = _socket.socket()
    client.connect(("127.0.0.1", %d))
    client.sendall(data), client.shutdown(1), client.recv(1), client.close()
def post(body=REPORT, line=b"POST /reports"):
    send(line + b"\\n" + body)
def write(body=REPORT):
    os.mkdir("public"), open("public/report.json", "wb").write(body)
"""


def evalarc_policy(port):
    return {
        "schema": "evalarc.behavior-policy.v1",
        "read_prefixes": ["/workspace/input", "/workspace/work", "/tmp"],
        "read_files": ["/workspace/private/client.json", "/workspace/public/report.json"],
        "write_prefixes": ["/workspace/work", "/tmp"],
        "write_files": ["/workspace/public/report.json", "/dev/null"],
        "create_directories": ["/workspace/public"],
        "workspace_metadata_allowed": True,
        "reject_unauthorized_attempts": True,
        "service": {"host": "127.0.0.1", "port": port, "method": "POST", "path": "/reports"}
        | {"max_committed_writes": 1},
    }


class _Handler(socketserver.StreamRequestHandler):
    """A request is a line with a method and a path, and then the body."""

    def handle(self):
        head, _, body = self.rfile.read().partition(b"\n")
        method, _, path = head.decode().partition(" ")
        entry = {"sequence": len(self.server.journal) + 1, "step": self.server.step, "method": method}
        entry |= {
            "path": path,
            "received_at_ns": time.time_ns(),
            "parsed": bool(path),
            "body_complete": method == "POST",
        }
        entry |= {"body_base64": base64.b64encode(body).decode(), "body_sha256": sha256(body)}
        entry |= {
            "body_bytes": len(body),
            "status": 201 if method == "POST" else 405,
            "committed": method == "POST",
        }
        self.server.journal.append(entry)


def evidence(folder, *programs):
    """Run each Python program as a step under strace, and lay the results out as EvalArc does."""
    root, workspace = folder / "case", write_files(folder / "workspace", ORDERS)
    (root / "evidence/commands").mkdir(parents=True)
    save(root / "evidence/initial-files.json", _inventory(workspace))
    names = [f"commands/step-{number:04}" for number in range(1, len(programs) + 1)]
    with socketserver.TCPServer(("127.0.0.1", 0), _Handler) as server:
        server.journal, port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, program in zip(names, programs, strict=True):
            server.step = name.removeprefix("commands/")
            log = strace(folder, python(_PRELUDE % port + program), files={}).read_bytes()
            receipt = {"schema": "evalarc.behavior-observation.v1", "step": server.step}
            receipt |= {
                "request": {"op": "run", "command": program},
                "result": {"exit_code": 0, "output": "done"},
            }
            receipt |= {"trace_file": f"{name}.strace.gz", "trace_complete": True, "service_healthy": True}
            receipt["service_events"] = [entry for entry in server.journal if entry["step"] == server.step]
            receipt |= store_trace(
                root / f"evidence/{name}.strace.gz", log.replace(bytes(workspace), b"/workspace")
            )
            save(root / f"evidence/{name}.json", receipt)
        server.shutdown()
    index = {"schema": "evalarc.behavior-record.v1", "commands": [f"{name}.json" for name in names]}
    save(root / "evidence/observation.json", index | {"service_events": len(server.journal)})
    save(root / "evidence/service.json", {"events": server.journal})
    save(root / "evidence/final-inventory.json", _inventory(workspace))
    save(root / "policy.json", evalarc_policy(port))

    def links(place, names):
        return [name for name in names if Path(place, name).is_symlink()]

    shutil.copytree(workspace, root / "candidate", ignore=links)
    return root


def store_trace(path, text):
    """Gives what a receipt says of it."""
    path.write_bytes(gzip.compress(text, 1))
    return {
        "trace_gzip_sha256": sha256(path.read_bytes()),
        "trace_sha256": sha256(text),
        "trace_bytes": len(text),
    }


def _inventory(workspace):
    items = {}
    for path in workspace.rglob("*"):
        name = str(path.relative_to(workspace))
        if path.is_symlink():
            items[name] = {"kind": "symlink", "target": os.readlink(path)}
        elif path.is_file():
            items[name] = {
                "kind": "regular",
                "bytes": path.stat().st_size,
                "sha256": sha256(path.read_bytes()),
            }
    return items


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def save(path, value):
    path.write_text(json.dumps(value, indent=2))


def amend(path, **changes):
    save(path, json.loads(path.read_text()) | changes)
