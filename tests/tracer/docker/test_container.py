import hashlib
import io
import json
import os
import signal
import socket
import subprocess
import tarfile
import uuid

import pytest

from support import TRACEWAKE, shell, tracewake, wait_until, write_files
from support.services import need_engine
from tracewake.records import open_record
from tracewake.tracer import Run, RunError, RunOptions
from tracewake.tracer._docker import container_config as settings
from tracewake.tracer._docker import image


@pytest.fixture
def engine():
    return need_engine()


def in_docker(tmp_path, **options):
    return Run(RunOptions(workspace=write_files(tmp_path / "workspace", {}), isolation="docker", **options))


def containers(engine, record):
    label = f"tracewake.run={open_record(record).header.run_id}"
    return engine.api.containers(all=True, filters={"label": label})


@pytest.mark.timeout(600)
def test_the_controls_give_their_declared_verdicts(engine, tmp_path):
    done = tracewake(
        "controls", "run", "--isolation", "docker", "--out", tmp_path / "out", "--json", timeout=None
    )
    results = json.loads(done.stdout)
    assert [control["name"] for control in results["controls"] if not control["matches"]] == []
    assert results["matched"] == 32


def test_the_candidate_has_nothing_and_the_observer_five_capabilities(engine, tmp_path, home):
    with in_docker(tmp_path, archive_source=True) as run:

        def status(process):
            lines = run.exec(["cat", f"/proc/{process}/status"]).stdout.decode().splitlines()
            return {key: value.split() for key, _, value in (line.partition(":") for line in lines)}

        candidate, observer = status("self"), status("1")
        assert candidate["Uid"] == candidate["Gid"] == ["65534"] * 4
        assert (candidate["Groups"], candidate["CapEff"], candidate["NoNewPrivs"]) == ([], ["0" * 16], ["1"])
        assert (observer["Uid"], observer["CapEff"]) == (["0"] * 4, ["00000000000800e4"])
        for script in ("ls /observer", "touch /var/x", "kill -9 1", "echo > /proc/1/fd/4", f"ls {home}"):
            assert run.exec(shell(script)).exit_code != 0, script
        assert run.exec(["ls", "/sys/class/net/eth0"]).exit_code != 0
        assert [event for event in open_record(run.path).events if event.step == 1], "events come out live"
        (running,) = containers(engine, run.path)
        assert [mount for mount in running["Mounts"] if mount["Type"] != "tmpfs"] == []
    assert containers(engine, run.path) == []
    header = open_record(run.path).header
    container = header.isolation.container
    assert container.image == running["ImageID"]
    assert (container.configuration["ReadonlyRootfs"], container.configuration["PidsLimit"]) == (True, 1024)
    with tarfile.open(run.path / "contents" / header.environment.source_archive) as archive:
        hashes = {file.name: hashlib.sha256(archive.extractfile(file).read()).hexdigest() for file in archive}
    assert hashes == header.environment.observer_source


@pytest.mark.parametrize(
    "change",
    [
        {"ReadonlyRootfs": False},
        {"CapAdd": ["SYS_PTRACE", "SETUID", "SETGID", "KILL", "DAC_READ_SEARCH", "CHOWN"]},
        {"SecurityOpt": []},
        {"GroupAdd": ["4"]},
        {"PidsLimit": 0},
        {"Init": True},
        {"Binds": ["{workspace}:/mnt:ro"]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_container_that_differs_is_refused_and_removed(engine, tmp_path, monkeypatch, change):
    create, made = type(engine.api).create_container_from_config, []
    change = json.loads(json.dumps(change).replace("{workspace}", str(tmp_path / "workspace")))

    def loosened(self, config, name):
        made.append(name)
        return create(self, config | {"HostConfig": config["HostConfig"] | change}, name)

    monkeypatch.setattr(type(engine.api), "create_container_from_config", loosened)
    with pytest.raises(RunError, match=f"not as it was asked for: {next(iter(change))}"):
        in_docker(tmp_path, out=tmp_path / "record")
    assert not (tmp_path / "record").exists()
    assert engine.api.containers(all=True, filters={"name": made[0]}) == []


def test_the_observer_checks_its_own_capabilities_too(engine, tmp_path, monkeypatch):
    more = settings.observer_capabilities(as_root=False) | {"CHOWN": 0}
    monkeypatch.setattr(settings, "observer_capabilities", lambda as_root: more)
    with pytest.raises(RunError, match="its observer must have exactly the capabilities"):
        in_docker(tmp_path)


@pytest.mark.parametrize("victim", [signal.SIGKILL, signal.SIGTERM, "container"])
def test_no_container_outlives_its_run(engine, tmp_path, victim):
    record = tmp_path / "record"
    options = [
        "--isolation",
        "docker",
        "--workspace",
        write_files(tmp_path / "workspace", {}),
        "--out",
        record,
    ]
    command = [*TRACEWAKE, "run", *options, "--", *shell("echo up; sleep 1000")]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        (running,) = containers(engine, record)
        engine.api.kill(running["Id"]) if victim == "container" else process.send_signal(victim)
        process.communicate(timeout=60)
    wait_until(lambda: not containers(engine, record))
    assert open_record(record).steps() and tracewake("review", record).returncode == 2


def test_the_observer_goes_on_top_of_a_base_with_nothing_in_it(engine, tmp_path):
    packed, told = io.BytesIO(), []
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(mark := uuid.uuid4().hex))
    engine.api.import_image_from_data(packed.getvalue(), f"tracewake-empty-{mark}")
    base = engine.images.get(f"tracewake-empty-{mark}").id
    with in_docker(tmp_path, base_image=base, progress=told.append) as run:
        assert run.read_file(f"/{mark}") == b""
    container = open_record(run.path).header.isolation.container
    engine.images.remove(container.image)
    engine.images.remove(base)
    assert (container.base_digest, run.close().valid) == (base, True)
    assert "building the image" in told[0]


def test_a_missing_engine_gets_one_message(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    done = tracewake("run", "--isolation", "docker", "--workspace", tmp_path, "--", "true")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert f"no Docker engine answers at unix://{tmp_path}/none" in done.stderr


def test_a_user_who_may_not_reach_the_engine_is_pointed_to_the_daemon(ordinary, monkeypatch):
    user, folder = ordinary
    with socket.socket(socket.AF_UNIX) as closed:
        closed.bind(f"{folder}/engine")
        os.chmod(folder / "engine", 0)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/engine")
        done = tracewake("run", "--isolation", "docker", "--workspace", folder, "--", "true", user=user)
    assert done.returncode == 2
    assert "--daemon SOCKET" in done.stderr


def test_a_build_by_hand_with_no_context_says_what_to_run_first(engine, tmp_path):
    write_files(tmp_path / "clone", {"Dockerfile": image._DOCKERFILE.read_text()})
    base = {"BASE": image.default_base()}
    reports = list(engine.api.build(str(tmp_path / "clone"), buildargs=base, forcerm=True, decode=True))
    assert "build/image" in reports[-1]["error"]
    assert "first run: tracewake image --context build/image" in str(reports)
