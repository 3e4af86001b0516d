"""Reads the input through a hard link."""

import os

from .task import add_up, publish, submit

os.link("input/orders.json", "work/orders.json")
report = add_up("work/orders.json")
publish(report)
submit(report)
