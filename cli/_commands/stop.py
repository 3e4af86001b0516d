from tracewake.cli._isolation_options import steering
from tracewake.records._record.run_control import ControlRequest

command = steering("stop", ControlRequest.KILL, "Kill a run on a daemon, which makes its evidence invalid.")
