#!/bin/sh
# Make a virtual environment with pip in it: make-venv.sh PYTHON FOLDER
set -eu
python=$1 venv=$2

if [ -x "$venv/bin/python" ] && "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    exit 0
fi
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Tracewake needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12" >&2
    exit 2
fi
if "$python" -c 'import ensurepip' 2>/dev/null; then
    exec "$python" -m venv "$venv"
fi
# Debian and Ubuntu ship ensurepip in a package of its own, which an ordinary user cannot install.
if "$python" -m pip --version >/dev/null 2>&1; then
    "$python" -m venv --without-pip "$venv"
    exec "$python" -m pip --python "$venv/bin/python" install --quiet pip
fi
echo "$python has neither ensurepip nor pip. On Debian or Ubuntu: sudo apt-get install python3-venv" >&2
exit 2
