"""The choice between sharing a CPU and not. The timing is simulated, since a real machine is of one kind."""

import random
from types import SimpleNamespace

import pytest

from tracewake.tracer._kernel import ptrace
from tracewake.tracer._kernel.switches import ALWAYS_SHARE, SWITCH
from tracewake.tracer._observer import stop_waiter
from tracewake.tracer._observer.sharing_trials import PERIOD_STOPS


class Machine:
    """Stands for the kernel, and for the `CpuSharing` of a real `StopWaiter`."""

    is_enabled, pins = True, 0

    def __init__(self, monkeypatch, seed):
        self.chance, self.now, self.tid, self._stops = random.Random(seed), 0.0, 0, []
        monkeypatch.setattr(stop_waiter, "os", SimpleNamespace(waitpid=self._waitpid))
        monkeypatch.setattr(stop_waiter.signal, "pthread_sigmask", lambda *_: None)
        monkeypatch.setattr(stop_waiter.libc, "signalfd", lambda _: -1)
        task = SimpleNamespace(process=SimpleNamespace(reads_affinity=False))
        loop = SimpleNamespace(ready=None, watch=lambda *_: None)
        self._waiter = stop_waiter.StopWaiter(loop, self, {1: task, 2: task})

    def pin(self, tid):
        self.tid, self.pins = tid, self.pins + 1

    def unpin(self):
        self.tid = 0

    def _waitpid(self, *_):
        return self._stops.pop() if self._stops else (0, 0)

    def pinned_share(self, pinned_micros, apart_micros, periods=200, tasks=1):
        pinned = 0
        for number in range(stops := periods * PERIOD_STOPS):
            pinned += bool(self.tid)
            self.now += (pinned_micros if self.tid else apart_micros) * self.chance.expovariate(1) / 1e6
            self.now += 2.0 * (self.chance.random() < 0.002)  # The program sleeps.
            self._stops.append(stop := (1 + number % tasks, ptrace.AT_ENTRY))
            assert self._waiter.next(self.now) == stop
        return pinned / stops


@pytest.fixture(autouse=True)
def default_switch(monkeypatch):
    monkeypatch.delenv(SWITCH, raising=False)


@pytest.mark.parametrize("seed", range(3))
def test_nearly_all_stops_go_the_faster_way(monkeypatch, seed):
    assert Machine(monkeypatch, seed).pinned_share(30, 60) > 0.9
    quick_to_wake = Machine(monkeypatch, seed)
    assert quick_to_wake.pinned_share(39, 26) < 0.1 and quick_to_wake.pins < 50


@pytest.mark.parametrize("seed", range(20))
def test_periods_in_which_no_task_could_be_pinned_decide_nothing(monkeypatch, seed):
    machine = Machine(monkeypatch, seed)
    assert machine.pinned_share(30, 60, periods=20, tasks=2) == 0
    assert machine.pinned_share(30, 60, periods=24) > 0.7


def test_it_follows_a_change_in_the_machines_load(monkeypatch):
    machine = Machine(monkeypatch, 0)
    assert machine.pinned_share(30, 60) > 0.9
    machine.pinned_share(60, 30, periods=45)
    assert machine.pinned_share(60, 30, periods=30) < 0.2


def test_the_switch_turns_the_trials_off(monkeypatch):
    monkeypatch.setenv(SWITCH, ALWAYS_SHARE)
    assert Machine(monkeypatch, 0).pinned_share(60, 30, periods=10) > 0.95
