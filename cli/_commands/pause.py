from tracewake.cli._isolation_options import steering
from tracewake.records._record.run_control import Request

command = steering("pause", Request.PAUSE, "Pause a run on a daemon.")
