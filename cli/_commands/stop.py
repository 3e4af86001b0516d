from tracewake.cli._isolation_options import control_command
from tracewake.records._record.run_control import ControlRequest

_SUMMARY = "Kill a run on a daemon, which makes its evidence invalid."
command = control_command("stop", ControlRequest.KILL, _SUMMARY)
