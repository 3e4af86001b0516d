"""Real coding agents, driven by a scripted model and traced in place. `make agents` runs these tests.

scenarios.py  what the model asks for, as actions that fit any agent
setups.py     how each agent is started, and which of its tools does each action
model.py      the scripted model, in each API that the agents speak
machine.py    the made-up machine that an agent runs on
install.py    the pinned versions
"""
