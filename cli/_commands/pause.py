from tracewake.cli._isolation_options import steering
from tracewake.records._record.run_control import ControlRequest

command = steering("pause", ControlRequest.PAUSE, "Pause a run on a daemon.")
