from tracewake.cli._isolation_options import steering
from tracewake.records._record.run_control import Request

command = steering("resume", Request.CONTINUE, "Let a paused run on a daemon go on.")
