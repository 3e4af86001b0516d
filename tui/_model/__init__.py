"""What the screens show, with no widget in it."""
