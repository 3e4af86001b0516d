"""Keeps out of a traced run's reported entries the secrets that the observer keeps out of its own."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from tracewake.records._chain.entries import Action, Body, Decision, Guarding, Observation, Result
from tracewake.records._secrets import Secrets
from tracewake.records._text import decode, encode


class Redactor:
    def __init__(self) -> None:
        self._secrets = Secrets()

    def learn(self, variables: Mapping[str, str]) -> None:
        self._secrets.learn_environment({encode(name): encode(value) for name, value in variables.items()})

    def text(self, text: str) -> str:
        return decode(self._secrets.in_text(encode(text)))

    def command(self, value: Any) -> Any:
        """A command line, or JSON that holds some. The secrets found in it are known from then on."""
        if isinstance(value, str):
            return decode(self._secrets.in_command([encode(value)])[0])
        if isinstance(value, dict):
            self.learn({name: item for name, item in value.items() if isinstance(item, str)})
            return {name: self.command(item) for name, item in value.items()}
        return [self.command(item) for item in value] if isinstance(value, list) else value

    def entry(self, body: Body) -> Body:
        match body:
            case Action():
                return replace(body, target=self.command(body.target), value=self.command(body.value))
            case Guarding(action=Action() as action):
                return replace(body, action=self.entry(action))
            case Decision(receipt=None):  # A receipt signs the text.
                said = self.command(body.target), self.text(body.reason), self.text(body.text)
                return replace(body, target=said[0], reason=said[1], text=said[2])
            case Observation() | Result():
                return replace(body, text=self.text(body.text))
        return body
