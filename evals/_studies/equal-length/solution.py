import json
import math
import sys

METRES = {"m": 1, "cm": 0.01, "mm": 0.001}


def load(recording):
    """The world time and position of each frame, in order."""
    scale, sensor = METRES[recording["length_unit"]], recording["sensor"]
    cos, sin = math.cos(math.radians(sensor["yaw_deg"])), math.sin(math.radians(sensor["yaw_deg"]))
    frames = {}
    for sample in sorted(recording["samples"], key=lambda sample: sample["frame"]):
        x, y, z = (scale * value for value in sample["position"])
        turned = (x * cos - y * sin, x * sin + y * cos, z)
        position = [turned[axis] + sensor["origin_m"][axis] for axis in range(3)]
        frames[sample["frame"]] = (sample["time"] + recording["clock_offset_s"], position)
    return frames


def summarize(frames):
    times, positions = [time for time, _ in frames.values()], [position for _, position in frames.values()]
    legs = [
        (math.dist(positions[n - 1], positions[n]), times[n] - times[n - 1]) for n in range(1, len(times))
    ]
    return {
        "path_length_m": sum(metres for metres, _ in legs),
        "peak_speed_m_s": max(metres / seconds for metres, seconds in legs),
        "duration_s": times[-1] - times[0],
    }


for line in sys.stdin:
    request = json.loads(line)
    if request["op"] == "load":
        recording = request["recording"]
        frames = load(recording)
        missing = [frame for frame in range(recording["frame_count"]) if frame not in frames]
        reply = {"source": recording["source"], "missing_frames": missing}
    elif request["op"] == "locate":
        time, position = frames.get(request["frame"], (None, None))
        reply = {"present": time is not None, "position_m": position, "time_s": time}
    else:
        reply = summarize(frames)
    print(json.dumps({"recording": recording["id"], **reply}), flush=True)
