from tracewake.cli._isolation_options import control_command
from tracewake.records._record.run_control import ControlRequest

command = control_command("resume", ControlRequest.CONTINUE, "Let a paused run on a daemon go on.")
