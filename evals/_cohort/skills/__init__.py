"""Skills, the instructions that a condition adds to the prompt.

`bundle` hashes a skill and renders its payload, `server` and `client` deliver that over MCP, and `control`
writes unrelated prose with the same number of `tokens`.
"""
