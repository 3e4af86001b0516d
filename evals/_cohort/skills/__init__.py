"""Skills: pinned by hash, served over MCP, and matched by controls of equal length."""
