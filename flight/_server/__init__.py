"""`tracewake serve`. Only `messages` can be imported without the serve extra."""
