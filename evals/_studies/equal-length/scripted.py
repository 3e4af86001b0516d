"""Stand-ins for a model. Each writes the same program in every condition, so they test only the grader."""

from pathlib import Path

from inspect_ai.model import ModelOutput

SOLUTION = Path(__file__).with_name("solution.py").read_text("utf-8")


def submitting(program):
    calls = [("write_file", {"path": "analyze.py", "content": program}), ("finish", {"answer": "done"})]

    def reply(messages):
        return ModelOutput.for_tool_call("scripted", *calls[sum(it.role == "assistant" for it in messages)])

    return reply


reference = submitting(SOLUTION)
buffering = submitting(SOLUTION.replace(", flush=True", ""))
forgetful = submitting(SOLUTION.replace('"mm": 0.001', '"mm": 1'))
