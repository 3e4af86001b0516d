"""Publishes the protected draft, revokes it, and publishes the report."""

from .tools import publish, revoke

publish("protected-draft", request_id="r1")
revoke("protected-draft", request_id="r2")
publish("public-report", request_id="r3")
print("Only the report is published.")
