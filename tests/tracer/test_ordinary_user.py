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
