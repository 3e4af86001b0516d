from tracewake.cli._where import steering
from tracewake.records._live import Request

command = steering("resume", Request.CONTINUE, "Let a paused run on a daemon go on.")
