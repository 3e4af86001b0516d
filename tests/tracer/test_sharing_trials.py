"""The choice between sharing a CPU and not, on simulated machines with noisy timing."""

import random

import pytest

from tracewake.tracer._observer.sharing_trials import PERIOD_STOPS, SharingTrials
from tracewake.tracer._state.fast_paths import ALWAYS_SHARE, SWITCH


class Machine:
    def __init__(self, seed):
        self.trials, self.chance, self.now = SharingTrials(), random.Random(seed), 0.0

    def share_of_shared_stops(self, shared_micros, apart_micros, periods=200):
        shared = 0
        for _ in range(stops := periods * PERIOD_STOPS):
            shared += self.trials.should_share
            micros = shared_micros if self.trials.should_share else apart_micros
            self.now += micros * self.chance.expovariate(1) / 1e6
            self.now += 2.0 * (self.chance.random() < 0.002)  # The program sleeps.
            self.trials.count_stop(self.now)
        return shared / stops


@pytest.fixture(autouse=True)
def default_switch(monkeypatch):
    monkeypatch.delenv(SWITCH, raising=False)


@pytest.mark.parametrize("seed", range(3))
def test_nearly_all_stops_go_the_faster_way(seed):
    assert Machine(seed).share_of_shared_stops(30, 60) > 0.9
    assert Machine(seed).share_of_shared_stops(39, 26) < 0.1


def test_it_follows_a_change_in_the_machines_load():
    machine = Machine(0)
    assert machine.share_of_shared_stops(30, 60) > 0.9
    machine.share_of_shared_stops(60, 30, periods=120)
    assert machine.share_of_shared_stops(60, 30) < 0.1


def test_the_switch_turns_the_trials_off(monkeypatch):
    monkeypatch.setenv(SWITCH, ALWAYS_SHARE)
    assert Machine(0).share_of_shared_stops(60, 30, periods=10) == 1
