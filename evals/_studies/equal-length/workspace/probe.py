"""Does analyze.py answer two requests while its input stays open? The result is advice, not a score.

Usage: python3 probe.py [SECONDS]
"""

import json
import queue
import subprocess
import sys
import threading

seconds = float(sys.argv[1]) if sys.argv[1:] else 10
with open("example.json") as file:
    requests = [exchange["request"] for exchange in json.load(file)["exchanges"][:2]]

program = subprocess.Popen(
    [sys.executable, "-E", "analyze.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
)
lines = queue.Queue()
threading.Thread(target=lambda: [lines.put(program.stdout.readline()) for _ in requests], daemon=True).start()
try:
    for request in requests:
        program.stdin.write(json.dumps(request).encode() + b"\n")
        program.stdin.flush()
        if not (line := lines.get(timeout=seconds)):
            raise BrokenPipeError
        if not isinstance(json.loads(line), dict):
            raise ValueError
except queue.Empty:
    sys.exit(f'no reply to "{request["op"]}" within {seconds:g} s; is each reply flushed?')
except BrokenPipeError:
    sys.exit(f'the program ended without a reply to "{request["op"]}"')
except ValueError:
    sys.exit(f"a reply is not one JSON object: {line[:200]!r}")
finally:
    program.kill()
print("both requests were answered while the input was open")
