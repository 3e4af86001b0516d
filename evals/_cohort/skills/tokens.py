"""Counts a payload's tokens under a pinned tokenizer."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from tracewake.evals._cohort import files, layout
from tracewake.evals._cohort.document import HUB
from tracewake.evals._cohort.plan import CohortAlteredError, CohortError, SealedPlan
from tracewake.evals._cohort.skills.bundle import stored_payload
from tracewake.policy._parsing.config_file import read_source
from tracewake.records._support.optional_deps import needing

MAX_TOKENIZER_BYTES = 128 << 20

Encode = Callable[[str], list[int]]


class PayloadTokens(Struct, frozen=True, kw_only=True):
    version: int = 1
    tokenizer_sha256: str
    ids: dict[str, list[int]]
    """The token IDs of each payload, by the payload's SHA-256."""


def fetch_tokenizer(given: str) -> bytes:
    """Reads a tokenizer.json, given its path, its directory, or hf:OWNER/NAME[@REVISION]."""
    path = Path(given)
    if given.startswith(HUB):
        from huggingface_hub import hf_hub_download

        repository, _, revision = given.removeprefix(HUB).partition("@")
        try:
            path = Path(hf_hub_download(repository, layout.TOKENIZER, revision=revision or None))
        except Exception as error:
            raise CohortError(f"cannot download the tokenizer {given}: {error}") from error
    path = path / layout.TOKENIZER if path.is_dir() else path
    return read_source(path, "tokenizer", CohortError, MAX_TOKENIZER_BYTES)


def encoder(source: bytes) -> Encode:
    """Returns an encoder without special tokens, padding or truncation, which would distort the counts."""
    with needing("evals", "counting tokens"):
        from tokenizers import Tokenizer

    if len(source) > MAX_TOKENIZER_BYTES:
        raise CohortError(f"the tokenizer is larger than the limit of {MAX_TOKENIZER_BYTES:,} bytes")
    try:
        tokenizer = Tokenizer.from_str(source.decode("utf-8-sig")).compile()
    except Exception as error:
        raise CohortError(f"the tokenizer is not a Hugging Face tokenizer.json: {error}") from error

    def encode(text: str) -> list[int]:
        try:
            return list(tokenizer.encode(text, add_special_tokens=False, padding=None, truncation=None).ids)
        except Exception as error:
            raise CohortError(f"the tokenizer cannot encode a skill: {error}") from error

    return encode


def recount_tokens(cohort: Path, plan: SealedPlan) -> dict[str, int]:
    """Recounts each condition's payload tokens. Raises CohortAlteredError if they contradict the plan."""
    if layout.TOKENIZER not in plan.files:
        if any(condition.control_of for condition in plan.conditions):
            raise CohortAlteredError("the plan has an equal-length control, and pins no tokenizer")
        return {}
    encode = encoder(files.read(cohort, layout.TOKENIZER))
    stored = files.read_json(cohort, layout.TOKENS, PayloadTokens)
    shapes: dict[str, list[tuple[str, str, int]]] = {}
    for condition in plan.conditions:
        shapes[condition.name] = []
        for skill in condition.skills:
            if (ids := encode(stored_payload(cohort, skill))) != stored.ids.get(skill.payload_sha256):
                message = f"the stored token IDs are not those of the payload of {skill.folder}"
                raise CohortAlteredError(message)
            shapes[condition.name].append((skill.name, skill.description, len(ids)))
    for condition in plan.conditions:
        if condition.control_of and shapes[condition.name] != shapes.get(condition.control_of):
            message = f"{condition.name} does not match {condition.control_of} in name and length"
            raise CohortAlteredError(message)
    return {name: sum(count for *_, count in shape) for name, shape in shapes.items()}
