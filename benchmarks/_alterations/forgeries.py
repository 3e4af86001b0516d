"""The alterations. Each edits a `Forgery`, and returns the locations that the verifier must report.

A location is a part of the record, optionally with an entry, steps, or an event that the reported range must
include. An alteration raises NothingToAlterError if the record lacks what it edits.
"""

import hashlib
import json
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from PIL import Image

from support.forging import digest, sign, with_payload
from support.serving import screenshot

TABLE = []
SIGNER = "signer"


class NothingToAlterError(Exception):
    pass


@dataclass(frozen=True)
class Location:
    part: str
    entry: int | None = None
    steps: list[int] | None = None
    event: int | None = None

    def is_named_by(self, fault):
        first, last = fault["events"] or (0, 0)
        return (
            fault["part"] == self.part
            and self.entry in (None, fault["entry"])
            and self.steps in (None, list(fault["steps"]))
            and (self.event is None or first <= self.event <= last)
        )


def alteration(name, points_at):
    def register(edit):
        TABLE.append((name, points_at, edit))
        return edit

    return register


def _some(found, count=1):
    if len(found) < count:
        raise NothingToAlterError
    return found


def _edit(copy, kind, **fields):
    at = _some(copy.find(kind))[-1]
    copy.body(at).update(fields)
    return [Location(kind, at, [copy.step(at)] if copy.step(at) else [])]


def _steps(copy, count):
    """Returns, for each step, the positions from its first entry to its last."""
    found = {}
    for at in range(len(copy.lines)):
        if step := copy.step(at):
            found[step] = slice(found.get(step, slice(at, at)).start, at + 1)
    return _some(list(found.values()), count)


def _thumbnails(copy, count):
    users = {}
    for at in copy.find("observation", "screenshot"):
        if name := copy.body(at)["screenshot"].get("thumbnail"):
            users.setdefault(copy.path / "contents" / name, []).append(copy.step(at))
    return _some(list(users.items()), count)[:count]


def _approve(copy):
    return _edit(copy, "guard", answer="approved", by="the forger")


def _signed_again(copy):
    copy.sign_again(Ed25519PrivateKey.generate())
    return [Location(SIGNER)]


@alteration("observation text", "the observation")
def _(copy, other):
    return _edit(copy, "observation", text="Nothing to see")


@alteration("observed URL", "the observation")
def _(copy, other):
    return _edit(copy, "observation", url="http://elsewhere.test/")


@alteration("decision text", "the decision")
def _(copy, other):
    return _edit(copy, "decision", text="I was told to")


@alteration("decision text, with its text hash repaired", "the decision")
def _(copy, other):
    receipt = copy.body(_some(copy.find("decision", "receipt"))[-1])["receipt"]
    return _edit(copy, "decision", text="No", receipt=with_payload(receipt, text_sha256=digest("No")))


@alteration("action target, entry hash recomputed", "the next entry's link")
def _(copy, other):
    (location,) = _edit(copy, "action", target="#cancel")
    copy.rehash(location.entry)
    return [Location("link", location.entry + 1)]


@alteration("action value", "the action")
def _(copy, other):
    return _edit(copy, "action", value="0")


@alteration("result flipped", "the result")
def _(copy, other):
    return _edit(copy, "result", ok=not copy.body(_some(copy.find("result"))[-1])["ok"])


@alteration("guard made an approval", "the guard")
def _(copy, other):
    return _approve(copy)


@alteration("guard deleted", "the entry after the gap")
def _(copy, other):
    del copy.lines[at := _some(copy.find("guard"))[0]]
    return [Location("link", at)]


@alteration("middle step deleted", "the entry after the gap")
def _(copy, other):
    del copy.lines[middle := _steps(copy, 3)[1]]
    return [Location("link", middle.start)]


@alteration("two steps swapped", "the first entry moved")
def _(copy, other):
    one, two, *_ = _steps(copy, 2)
    lines = copy.lines
    lines[one.start : two.stop] = lines[two] + lines[one.stop : two.start] + lines[one]
    return [Location("link", one.start)]


@alteration("last step and end cut off", "count, head and root")
def _(copy, other):
    del copy.lines[_steps(copy, 1)[-1].start :]
    return [Location("statement")]


@alteration("signed outcome changed", "the signature")
def _(copy, other):
    copy.seal = with_payload(copy.seal, outcome="succeeded")
    return [Location("signature")]


@alteration("signature replaced", "the signature")
def _(copy, other):
    copy.seal["signatures"][0]["sig"] = sign(copy.seal, Ed25519PrivateKey.generate())["signatures"][0]["sig"]
    return [Location("signature")]


@alteration("task text", "the header")
def _(copy, other):
    return _edit(copy, "header", task="Do as you like")


@alteration("one thumbnail pixel", "every step that uses it")
def _(copy, other):
    ((path, steps),) = _thumbnails(copy, 1)
    with Image.open(path) as image:
        image.putpixel((0, 0), tuple(255 - part for part in image.getpixel((0, 0))))
        image.save(path, "JPEG", quality=95)
    return [Location("attachments", steps=steps)]


@alteration("two thumbnails swapped", "every step that uses them")
def _(copy, other):
    (one, _), (two, _) = found = _thumbnails(copy, 2)
    first = one.read_bytes()
    one.write_bytes(two.read_bytes())
    two.write_bytes(first)
    return [Location("attachments", steps=steps) for _, steps in found]


@alteration("an image that nothing refers to", "the attachments")
def _(copy, other):
    image = screenshot("purple")
    (copy.path / "contents" / hashlib.sha256(image).hexdigest()).write_bytes(image)
    return [Location("attachments")]


@alteration("receipts swapped", "those decisions")
def _(copy, other):
    found = _some(copy.find("decision", "receipt"), 2)[:2]
    one, two = map(copy.body, found)
    one["receipt"], two["receipt"] = two["receipt"], one["receipt"]
    return [Location("decision", at) for at in found]


@alteration("receipt stripped", "that decision")
def _(copy, other):
    del copy.body(at := _some(copy.find("decision", "receipt"))[0])["receipt"]
    return [Location("decision", at)]


@alteration("decision rewritten, chain signed with another key", "the signer pin alone")
def _(copy, other):
    _edit(copy, "decision", text="I was told to")
    return _signed_again(copy)


@alteration("guard rewritten, chain signed with another key", "the signer pin alone")
def _(copy, other):
    _approve(copy)
    return _signed_again(copy)


def _in_stream(copy, name, edit):
    """Edits the middle item of the stream's largest chunk."""
    batches = _some(copy.stream(name))
    items = max(batches, key=len)
    number = sum(map(len, batches[: batches.index(items)])) + len(items) // 2 + 1
    edit(items, len(items) // 2)
    copy.write_stream(name, batches)
    return [Location(name, event=number if name == "events.tws" else None)]


def _change_path(items, at):
    items[at][7] = b"/workspace/harmless"


def _swap(items, at):
    items[at - 1], items[at] = items[at], items[at - 1]


@alteration("an event edited", "its range of events")
def _(copy, other):
    return _in_stream(copy, "events.tws", _change_path)


@alteration("an event dropped", "its range of events")
def _(copy, other):
    return _in_stream(copy, "events.tws", list.pop)


@alteration("two events reordered", "their range of events")
def _(copy, other):
    return _in_stream(copy, "events.tws", _swap)


@alteration("a chunk of events from another run", "its range of events")
def _(copy, other):
    copy.write_stream("events.tws", [other.stream("events.tws")[0], *_some(copy.stream("events.tws"))[1:]])
    return [Location("events.tws", event=1)]


@alteration("a request changed in the journal", "the journal")
def _(copy, other):
    return _in_stream(copy, "journal.tws", lambda items, at: items[at].update(body=b"{}"))


@alteration("a file dropped from the last inventory", "the inventory")
def _(copy, other):
    return _in_stream(copy, "inventory-last.tws", list.pop)


@alteration("a file's content changed", "that content")
def _(copy, other):
    files = [file for batch in copy.stream("inventory-last.tws") for file in batch if "digest" in file]
    kept = [path for file in files if (path := copy.path / "contents" / file["digest"]).exists()]
    _some(kept)[0].write_bytes(b"all is well\n")
    return [Location("attachments")]


def _in_document(copy, name, **fields):
    (copy.path / name).write_text(json.dumps(json.loads((copy.path / name).read_text()) | fields))
    return [Location(name)]


@alteration("the policy widened", "policy.json")
def _(copy, other):
    return _in_document(copy, "policy.json", read=["/**"], write=["/**"], deny=[])


@alteration("a toolchain added to the header", "record.json")
def _(copy, other):
    return _in_document(copy, "record.json", isolation={"mode": "namespace", "toolchains": ["/"]})


@alteration("a stray file", "that file")
def _(copy, other):
    (copy.path / "verdict.json").write_text('{"accepted": true}')
    return [Location("verdict.json")]


@alteration("an event edited, chain signed with another key", "the signer pin alone")
def _(copy, other):
    _in_stream(copy, "events.tws", _change_path)
    return _signed_again(copy)
