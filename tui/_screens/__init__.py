"""The screens, which lay out the widgets and bind the keys."""
