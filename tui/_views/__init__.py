"""The lists that share the cursor: one module for each."""
