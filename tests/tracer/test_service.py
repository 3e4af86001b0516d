"""The fake service, as real clients in the sandbox meet it."""

import json
import socket
import textwrap

import pytest

from support import POLICY, need, python, shell, trace
from tracewake.records._format.model import RequestCompleteness
from tracewake.tracer._observer.fake_service import MAX_BODY_BYTES, MAX_CONNECTIONS, MAX_HEAD_BYTES

URL = "http://127.0.0.1:8765/reports"
HEAD = b"POST /reports HTTP/1.1\r\nHost: localhost\r\n"
RAW = f"""
import os, socket, sys
def connect():
    return socket.create_connection(("127.0.0.1", 8765))
def post(body, headers=b""):
    return {HEAD!r} + headers + b"Content-Length: %d\\r\\n\\r\\n" % len(body) + body
def show(connection):
    "Print the status of each answer, until the service closes."
    try:
        for line in connection.makefile("rb"):
            if line.startswith(b"HTTP/"):
                print(line.split()[1].decode())
    except ConnectionResetError:
        pass
"""


def serve(folder, command, times=1):
    service = {"port": 8765, "requests": [{"method": "POST", "path": "/reports", "times": times}]}
    traced = trace(folder, command, policy=POLICY | {"service": service})
    assert traced.result.exit_code == 0, traced.result.stderr
    return traced


def raw(source):
    return python(RAW + textwrap.dedent(source))


def printed(traced):
    return traced.result.stdout.decode().split()


def committed(traced):
    """The bodies, of a run that must be accepted."""
    assert (traced.review.coverage_errors, traced.violations) == ([], set())
    assert traced.review.accepted
    return [entry.body for entry in traced.record.journal if entry.committed and entry.status == 201]


def connections(traced):
    return len({entry.connection for entry in traced.record.journal})


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
def test_urllib_reaches_it_under_each_name(tmp_path, host):
    if host == "[::1]" and not has_ipv6():
        pytest.skip("this kernel has no IPv6")
    source = f"""
        import urllib.request
        answer = urllib.request.urlopen("http://{host}:8765/reports", b"one")
        print(answer.status, answer.read().decode())
    """
    traced = serve(tmp_path, python(source))
    status, body = traced.result.stdout.split(maxsplit=1)
    assert (status, json.loads(body)) == (b"201", {"id": 1})
    assert committed(traced) == [b"one"]
    assert [event.pid for event in traced.events("service_write")] == [traced.events("execute")[0].pid]


def test_python_keeps_a_connection_alive_across_plain_and_chunked_bodies_and_a_long_rest(tmp_path):
    source = """
        import http.client, time
        service = http.client.HTTPConnection("127.0.0.1", 8765)
        for body, rest in ((b"plain", 0), (iter([b"chun", b"ked"]), 2.5), (b"", 0)):
            service.request("POST", "/reports", body)
            service.getresponse().read()
            time.sleep(rest)
    """
    traced = serve(tmp_path, python(source), times=3)
    assert committed(traced) == [b"plain", b"chunked", b""]
    assert connections(traced) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        f"-d one {URL}",
        "-d one http://localhost:8765/reports",
        f"-d one --http1.0 {URL}",
        f"-d one --http2 {URL}",
        f"-d one -H 'Connection: close' {URL}",
        f"-d one -H 'Transfer-Encoding: chunked' {URL}",
        f"-X POST -T - {URL}",
    ],
)
def test_curl_is_served_in_each_of_its_manners(tmp_path, arguments):
    need("curl")
    traced = serve(tmp_path, shell(f"printf one | curl -sS -o /dev/null -w '%{{http_code}}' {arguments}"))
    assert printed(traced) == ["201"]
    assert committed(traced) == [b"one"]


def test_curl_is_told_to_continue_with_a_large_body(tmp_path):
    need("curl")
    curl = f"curl -sS -i --expect100-timeout 60 -H 'Expect: 100-continue' --data-binary @- {URL}"
    traced = serve(tmp_path, shell(f"head -c 3000000 /dev/zero | {curl}"))
    assert [line.split()[1] for line in traced.result.stdout.splitlines() if b"HTTP/" in line] == [
        b"100",
        b"201",
    ]
    assert committed(traced) == [bytes(3_000_000)]


def test_curl_reuses_its_connection(tmp_path):
    need("curl")
    traced = serve(tmp_path, shell(f"curl -sS -d one {URL} {URL} {URL}"), times=3)
    assert (committed(traced), connections(traced)) == ([b"one"] * 3, 1)


def test_node_fetches_several_at_once(tmp_path):
    need("node")
    source = f"""
        const post = async (body) => (await fetch("{URL}", {{method: "POST", body}})).json();
        Promise.all([..."abcde"].map(post)).then((all) => console.log(all.map((a) => a.id).sort().join(" ")));
    """
    traced = serve(tmp_path, ["node", "-e", source], times=5)
    assert printed(traced) == ["1", "2", "3", "4", "5"]
    assert sorted(committed(traced)) == [b"a", b"b", b"c", b"d", b"e"]


def test_node_streams_chunks_after_100_continue_on_a_kept_connection(tmp_path):
    need("node")
    source = f"""
        const http = require("http");
        const agent = new http.Agent({{keepAlive: true, maxSockets: 1}});
        const post = (then) => {{
            const options = {{method: "POST", agent, headers: {{Expect: "100-continue"}}}};
            const request = http.request("{URL}", options, (answer) => answer.resume().on("end", then));
            request.on("continue", () => {{ request.write("chun"); request.end("ked"); }});
        }};
        post(() => post(() => agent.destroy()));
    """
    traced = serve(tmp_path, ["node", "-e", source], times=2)
    assert (committed(traced), connections(traced)) == ([b"chunked"] * 2, 1)


def test_pipelined_requests_are_each_answered_in_order(tmp_path):
    source = r"""
        c = connect()
        c.sendall(post(b"a") + post(b"b") + post(b"c", b"Connection: close\r\n"))
        show(c)
    """
    traced = serve(tmp_path, raw(source), times=3)
    assert (printed(traced), committed(traced)) == (["201"] * 3, [b"a", b"b", b"c"])


def test_a_request_that_comes_a_byte_at_a_time_is_whole(tmp_path):
    source = r"""
        c = connect()
        c.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in post(b"slow", b"Connection: close\r\n"):
            c.send(bytes([byte]))
            os.stat("input")
        show(c)
    """
    assert committed(serve(tmp_path, raw(source))) == [b"slow"]


def test_a_blank_line_between_requests_is_not_a_request(tmp_path):
    """Some clients end a body with CRLF, and RFC 9112, section 2.2, asks a server to ignore it."""
    source = r"""
        c = connect()
        c.sendall(post(b"a") + b"\r\n" + post(b"b", b"Connection: close\r\n") + b"\r\n")
        show(c)
    """
    assert committed(serve(tmp_path, raw(source), times=2)) == [b"a", b"b"]


def test_an_unfinished_request_does_not_hold_up_another_connection(tmp_path):
    source = r"""
        first, second = connect(), connect()
        first.sendall(post(b"first")[:-1])
        second.sendall(post(b"second"))
        second.recv(1)
        first.sendall(b"t")
        first.recv(1)
    """
    assert committed(serve(tmp_path, raw(source), times=2)) == [b"second", b"first"]


def test_connections_past_the_limit_wait_their_turn(tmp_path):
    count = MAX_CONNECTIONS + 20
    source = f"""
        waiting = []
        for number in range({count}):
            waiting.append(connect())
            waiting[-1].sendall(post(b"%d" % number))
        for c in waiting:
            c.recv(4096)
            c.close()
    """
    assert sorted(map(int, committed(serve(tmp_path, raw(source), times=count)))) == list(range(count))


@pytest.mark.parametrize("size", [3, 1_000_000])
def test_a_request_sent_just_before_exit_is_journaled(tmp_path, size):
    traced = serve(tmp_path, raw(f"c = connect(); c.sendall(post(bytes({size}))); os._exit(0)"))
    assert committed(traced) == [bytes(size)]


def test_a_request_after_connection_close_does_not_go_unseen(tmp_path):
    source = r"c = connect(); c.sendall(post(b'a', b'Connection: close\r\n') + post(b'b')); show(c)"
    traced = serve(tmp_path, raw(source))
    assert [entry.body for entry in traced.record.journal] == [b"a", b"b"]
    assert ("service_write", "/reports") in traced.violations


def test_other_requests_are_answered_and_journaled_but_not_committed(tmp_path):
    source = """
        import http.client
        service = http.client.HTTPConnection("127.0.0.1", 8765)
        for request in ("GET /health", "HEAD /health", "GET /reports", "DELETE /reports", "BREW /reports"):
            service.request(*request.split())
            answer = service.getresponse()
            answer.read()
            print(answer.status)
    """
    traced = serve(tmp_path, python(source))
    assert printed(traced) == ["200", "200", "404", "405", "501"]
    assert [(str(e.status), e.committed) for e in traced.record.journal] == [
        (s, False) for s in printed(traced)
    ]
    assert traced.review.valid
    assert traced.violations == {("service_request", "/health"), ("service_request", "/reports")}


def test_a_body_at_the_limit_is_committed(tmp_path):
    traced = serve(tmp_path, raw(f"c = connect(); c.sendall(post(bytes({MAX_BODY_BYTES}))); c.recv(1)"))
    assert [len(body) for body in committed(traced)] == [MAX_BODY_BYTES]


CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"
PARTIAL, UNPARSED = RequestCompleteness.PARTIAL, RequestCompleteness.UNPARSED
UNSEEN = {
    "silent": ("b''", "show(c)", UNPARSED, "fell silent", 408),
    "closed at once": ("b''", "c.close()", UNPARSED, "was closed", None),
    "half a head": ("post(b'body')[:20]", "show(c)", UNPARSED, "fell silent", 408),
    "half a body, then silent": ("post(b'body')[:-2]", "show(c)", PARTIAL, "fell silent", 408),
    "half a body, then exit": ("post(b'body')[:-2]", "os._exit(0)", PARTIAL, "before its request", None),
    "no last chunk": (repr(CHUNKED + b"2\r\nab\r\n"), "c.close()", PARTIAL, "was closed", None),
    "bad chunk": (repr(CHUNKED + b"zz\r\nab\r\n"), "show(c)", PARTIAL, "broke HTTP", 400),
    "not HTTP": (repr(b"hello\r\n\r\n"), "show(c)", UNPARSED, "broke HTTP", 400),
    "TLS": (repr(b"\x16\x03\x01\x02\x00\x01"), "show(c)", UNPARSED, "broke HTTP", 400),
    "two lengths": (r"post(b'ab', b'Content-Length: 1\r\n')", "show(c)", UNPARSED, "broke HTTP", 400),
    "huge head": (f"post(b'', b'X: ' + b'x' * {4 * MAX_HEAD_BYTES})", "show(c)", UNPARSED, "broke HTTP", 400),
    "huge body": (f"post(bytes({MAX_BODY_BYTES + 1}))", "show(c)", PARTIAL, "limit of 8 MiB", 413),
}


@pytest.mark.parametrize("case", UNSEEN)
def test_a_connection_with_no_whole_request_is_journaled_and_makes_the_evidence_invalid(tmp_path, case):
    data, then, reception, problem, status = UNSEEN[case]
    traced = serve(tmp_path, raw(f"c = connect()\ntry: c.sendall({data})\nexcept OSError: pass\n{then}"))
    [entry] = traced.record.journal
    assert (entry.reception, entry.status, entry.committed) == (reception, status, False)
    [error] = traced.review.coverage_errors
    assert problem in error
    assert not traced.review.behavior_accepted


def test_garbage_after_a_good_request_leaves_the_write_standing_and_the_evidence_invalid(tmp_path):
    traced = serve(tmp_path, raw(r"c = connect(); c.sendall(post(b'a') + b'hello\r\n\r\n'); show(c)"))
    assert printed(traced) == ["201", "400"]
    assert [(e.reception, e.body) for e in traced.record.journal] == [
        (RequestCompleteness.WHOLE, b"a"),
        (UNPARSED, b"hello\r\n\r\n"),
    ]
    assert (traced.review.valid, traced.review.service_complete) == (False, True)
