"""Makes a skill of unrelated prose whose whole payload has exactly as many tokens as another's."""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import cycle, islice
from pathlib import Path

from tracewake.evals._cohort import files, layout
from tracewake.evals._cohort.plan import CohortError, PinnedSkill
from tracewake.evals._cohort.skills import bundle
from tracewake.evals._cohort.skills.tokens import Encode, PayloadTokens, encoder, fetch_tokenizer

_PROSE = Path(__file__).with_name("prose.txt")
_SEARCH_RADIUS = 16
"""Words to search around the estimate. The hashes in a payload make its token count vary this much."""


def control_for(skill: PinnedSkill, contents: Mapping[str, bytes], encode: Encode) -> dict[str, bytes]:
    """Builds the control for `skill`. The same skill and tokenizer always give the same control."""
    target, head = len(encode(bundle.payload(skill, contents))), bundle.front_matter(contents).rstrip("\n")
    sentences = _PROSE.read_text("utf-8").splitlines()
    for first in range(len(sentences)):
        words = " ".join([*sentences[first:], *sentences[:first]]).split()

        def draft(length: int, words: list[str] = words) -> dict[str, bytes]:
            return {bundle.MAIN_FILE: f"{head}\n\n{' '.join(islice(cycle(words), length))}\n".encode()}

        def tokens(length: int) -> int:
            text = draft(length)
            return len(encode(bundle.payload(bundle.pin("", skill.name, skill.description, text), text)))

        near = bisect_left(range(target + 1), target, key=tokens)
        lengths = range(max(1, near - _SEARCH_RADIUS), near + _SEARCH_RADIUS)
        for length in sorted(lengths, key=lambda it: abs(it - near)):
            if tokens(length) == target:
                return draft(length)
    problem = f"found no prose that gives exactly {target} tokens for the skill {skill.name}"
    raise CohortError(f"{problem}; if the skill is only a few words long, lengthen it")


def write_control(skill_path: Path, tokenizer: str, out: Path) -> PayloadTokens:
    """Writes a skill's control to `out`, along with both payloads and their token IDs."""
    if out.exists():
        raise CohortError(f"{out} already exists")
    source, contents = fetch_tokenizer(tokenizer), bundle.read_skill(skill_path)
    encode, (name, description) = encoder(source), bundle.name_and_description(contents, skill_path)
    control = control_for(bundle.pin("", name, description, contents), contents, encode)
    ids = {}
    for role, skill_files in {"skill": contents, "control": control}.items():
        payload = bundle.payload(bundle.pin("", name, description, skill_files), skill_files)
        files.write(out / f"{role}-payload.txt", payload.encode())
        ids[files.digest(payload)] = encode(payload)
    tokens = PayloadTokens(tokenizer_sha256=files.digest(source), ids=ids)
    files.write(out / "control" / bundle.MAIN_FILE, control[bundle.MAIN_FILE])
    files.write(out / layout.TOKENS, files.stored_json(tokens))
    return tokens
