"""A shell changes folder and uses relative paths."""

import os

from .task import do_the_task

script = "cd work && cat ../input/orders.json > copy.json && rm copy.json"
assert os.system(script) == 0

do_the_task()
