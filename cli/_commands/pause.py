from tracewake.cli._isolation_options import control_command
from tracewake.records._record.run_control import ControlRequest

command = control_command("pause", ControlRequest.PAUSE, "Pause a run on a daemon.")
