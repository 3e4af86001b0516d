"""A model whose replies come from a function. It needs no network, no key and no tokenizer."""

from collections.abc import Callable

from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelAPI, ModelOutput, get_model, modelapi
from inspect_ai.tool import ToolChoice, ToolInfo

ReplyFunction = Callable[[list[ChatMessage]], ModelOutput]

_PROVIDER = "scripted"
_CHARACTERS_PER_TOKEN = 4
_replies: dict[str, ReplyFunction] = {}
"""Reply functions by model name. Passed as a model argument, a function's address would be logged."""


def scripted_model(reply: ReplyFunction, name: str) -> Model:
    """Returns a model named `scripted/NAME`. Its token usage is whatever `reply` reports."""
    _replies[name] = reply
    try:
        return get_model(f"{_PROVIDER}/{name}", memoize=False)
    finally:
        del _replies[name]


@modelapi(_PROVIDER)
class _ScriptedModel(ModelAPI):
    def __init__(
        self, model_name: str, base_url: str | None, api_key: str | None, config: GenerateConfig
    ) -> None:
        super().__init__(model_name, base_url, api_key, [], config)
        self._reply = _replies[model_name]

    async def generate(
        self, input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> ModelOutput:
        return self._reply(input)

    async def count_text_tokens(self, text: str) -> int:
        return await _estimate_tokens(text)


def kept_offline(model: Model) -> Model:
    """Stops Inspect's mock model from downloading a tokenizer. Other models are returned unchanged."""
    if str(model).startswith("mockllm/"):
        model.api.count_text_tokens = _estimate_tokens  # type: ignore[method-assign]
    return model


async def _estimate_tokens(text: str) -> int:
    return len(text) // _CHARACTERS_PER_TOKEN
