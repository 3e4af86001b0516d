from tracewake.cli._where import steering
from tracewake.records._live import Request

command = steering("pause", Request.PAUSE, "Pause a run on a daemon.")
