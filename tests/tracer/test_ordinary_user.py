import json

from support import tracewake, write_files


def test_an_ordinary_user_gets_the_same_sandbox_through_a_user_namespace(ordinary):
    user, folder = ordinary
    workspace = write_files(folder / "workspace", {"a.txt": "hello\n"})
    script = "id -u; cat a.txt; echo more >> a.txt; chmod 777 /observer; echo x > /observer/x"
    done = tracewake("run", "--json", "--workspace", workspace, "--", "sh", "-c", script, user=user)
    review = json.loads(done.stdout)
    assert done.stderr.startswith("65534\nhello\n")
    assert "/observer/x: Permission denied" in done.stderr
    assert review["valid"]
    assert [(v["operation"], v["path"], v["completed"]) for v in review["violations"]] == [
        ("metadata_write", "/observer", False),
        ("open_write", "/observer/x", False),
    ]
    assert (workspace / "a.txt").read_text() == "hello\n"


def test_a_process_that_turns_non_dumpable_midway_is_still_seen(ordinary):
    user, folder = ordinary
    source = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); open('new', 'w').write('x')"
    workspace = write_files(folder / "workspace", {"a.txt": ""})
    done = tracewake("run", "--json", "--workspace", workspace, "--", "python3", "-c", source, user=user)
    review = json.loads(done.stdout)
    assert (review["exit_code"], review["coverage_errors"], review["accepted"]) == (0, [], True)
