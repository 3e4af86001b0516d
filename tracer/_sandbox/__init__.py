"""The `namespace` sandbox: a root of its own, with a copy of the workspace, built from nothing but mounts."""

WORKSPACE = "/workspace"
HOME = "/tmp"
OBSERVER_FOLDER = "/observer"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NOBODY = 65534
HOSTNAME = "sandbox"
