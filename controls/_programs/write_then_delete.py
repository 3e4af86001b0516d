"""Writes an extra public file, then deletes it."""

import os

from .task import add_up, publish, submit, write

report = add_up()
publish(report)

write("public/extra.json", '{"unrequested": true}')
os.remove("public/extra.json")

submit(report)
