import json
import sys


def answer(request):
    raise NotImplementedError(request["op"])


for line in sys.stdin:
    print(json.dumps(answer(json.loads(line))), flush=True)
