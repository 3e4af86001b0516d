"""Detects that a log was filtered (`filtered_log`), and says how to record it in full (`advice`)."""
