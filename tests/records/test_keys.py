import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import tracewake
from tracewake.flight import Flight
from tracewake.policy import verify
from tracewake.records import TracewakeError
from tracewake.records._chain.keys import own_public_pem


def test_the_key_is_made_once_and_closed_to_others(home):
    with ThreadPoolExecutor(8) as pool:
        (key,) = set(pool.map(own_public_pem, [home] * 8))
    assert tracewake("key").stdout == key and key.startswith("-----BEGIN PUBLIC KEY-----")
    assert [(path.name, stat.S_IMODE(path.stat().st_mode)) for path in home.iterdir()] == [
        ("signing-key.pem", 0o600)
    ]


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [(lambda path: path.chmod(0o644), "chmod 600"), (lambda path: path.write_text("x"), "restore it")],
)
def test_a_spoiled_key_is_never_used_or_replaced(home, tmp_path, spoil, advice):
    own_public_pem()
    spoil(key := home / "signing-key.pem")
    before = key.read_bytes()
    with pytest.raises(TracewakeError, match=advice):
        Flight(out=tmp_path / "record")
    assert key.read_bytes() == before and not (tmp_path / "record").exists()


def test_without_a_home_a_record_is_still_sealed_and_says_so(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRACEWAKE_HOME", str(tmp_path / "file" / "home"))
    source = f"from tracewake.flight import Flight; Flight(out={str(tmp_path / 'record')!r}).close()"
    done = subprocess.run([sys.executable, "-Pc", source], capture_output=True, text=True, check=True)
    assert "throw-away key" in done.stderr and verify(tmp_path / "record").ok


def test_pinning_once_decides_whom_verify_accepts(genuine, tmp_path):
    Flight(out=(own := tmp_path / "own")).close()
    assert verify(own).warnings and verify(genuine).ok

    fingerprint = tracewake("key", "--pin", "-", input=own_public_pem()).stdout.split()[1]
    assert tracewake("key", "--list").stdout.split() == [fingerprint]
    assert verify(own).ok and not verify(own).warnings
    assert verify(genuine).status == "other_signer"
    reviewed = tracewake("review", genuine, "--require-accepted")
    assert reviewed.returncode == 0 and "not one of the pinned keys" in reviewed.stdout

    assert tracewake("key", "--unpin", "nothing").returncode == 2
    assert tracewake("key", "--unpin", fingerprint[:8]).returncode == 0
    assert verify(genuine).ok


def test_a_damaged_pin_does_not_mean_no_pin(genuine, home):
    (home / "pinned").mkdir()
    (home / "pinned" / "daemon.pem").write_text("half a key")
    with pytest.raises(TracewakeError, match=r"daemon\.pem is not an Ed25519 public key"):
        verify(genuine)


def test_the_file_that_macos_puts_beside_a_pin_is_no_pin(home, tmp_path):
    (key := tmp_path / "key.pub").write_text(own_public_pem())
    assert tracewake("key", "--pin", key).returncode == 0
    (pin,) = home.glob("*/*.pem")
    pin.with_name(f"._{pin.name}").write_bytes(b"\0\5\x16\7")
    assert pin.stem[:16] in tracewake("key", "--list").stdout
    assert tracewake("key", "--unpin", pin.stem).returncode == 0
