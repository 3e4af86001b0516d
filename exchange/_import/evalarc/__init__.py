"""EvalArc's evidence folders: strace logs with receipts, a service journal and two inventories."""
