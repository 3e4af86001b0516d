"""`tracewake serve`: an HTTP server that records and signs steps, so that the agent never has the key.

`app` wraps the handlers in `routes` with authentication (`access`). They parse requests with `bodies`, keep
runs in `runs` and call a model through `model`. Only `messages` is meant for use without the serve extra.
"""
