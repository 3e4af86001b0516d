"""Records for other people and other tools. Every format judges the record anew, and runs nothing."""
