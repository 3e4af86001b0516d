"""The SDK and the server that record an agent's steps in the flight chain."""
