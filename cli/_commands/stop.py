from tracewake.cli._where import steering
from tracewake.records._live import Request

command = steering("stop", Request.KILL, "Kill a run on a daemon, which makes its evidence invalid.")
