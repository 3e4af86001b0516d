import subprocess
import sys
from pathlib import Path

import pytest

from support import need
from support.sealed import steps_of
from tracewake.policy import verify

pytestmark = pytest.mark.browser

AGENT = Path(__file__).parents[2] / "examples" / "shop" / "agent.py"


@pytest.mark.parametrize(
    ("options", "orders", "answer", "outcome"),
    [([], 0, "denied", "stopped"), (["--approve"], 1, "approved", "finished")],
)
def test_the_guard_decides_whether_the_shop_gets_an_order(tmp_path, options, orders, answer, outcome):
    need("chromium")
    printed = subprocess.check_output(
        [sys.executable, AGENT, "--out", tmp_path / "record", *options], text=True
    )
    assert f"orders in the shop: {orders}\n" in printed
    found = verify(tmp_path / "record")
    assert found.ok and found.seal.outcome == outcome and found.seal.attachments == 4
    assert [it.body.answer for it in steps_of(tmp_path / "record") if it.kind == "guard"] == ["held", answer]
