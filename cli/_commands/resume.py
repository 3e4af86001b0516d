from tracewake.cli._isolation_options import steering
from tracewake.records._record.run_control import ControlRequest

command = steering("resume", ControlRequest.CONTINUE, "Let a paused run on a daemon go on.")
