"""The parts of a screen that surround the views."""
