"""The line above the panes, and the line below the views."""

from collections.abc import Iterator

from textual.content import Content

from tracewake.records._chain.seal import Integrity
from tracewake.records._model import MarkKind
from tracewake.records._text import plural
from tracewake.tui._model.selection import Selection
from tracewake.tui._model.session import Session
from tracewake.tui._widgets import look
from tracewake.tui._widgets.follower import Follower

_HALTS = {MarkKind.PAUSED: "‖ PAUSED", MarkKind.HELD: "‖ HELD at a violation"}
_RELEASES = (MarkKind.ADVANCED, MarkKind.CONTINUED, MarkKind.KILLED)
_SIGNERS = {
    "pinned": ("signer pinned", look.GOOD),
    "own": ("signer not pinned", look.MUTED),
    "unpinned": ("signer not pinned", look.WARNING),
    "other": ("unknown signer", f"bold {look.WARNING}"),
}
_WIDE = 70


def halt(session: Session) -> str | None:
    """How the real processes are stopped, if they are."""
    if session.record.growing:
        for mark in reversed(session.marks):
            if mark.kind in _HALTS or mark.kind in _RELEASES:
                return _HALTS.get(mark.kind)
    return None


class TitleBar(Follower):
    def lines(self, width: int, height: int) -> Iterator[Content]:
        session, seq = self.session, self.playhead.seq
        parts = [look.line(f"event {seq:,}/{session.total:,}")]
        if width >= _WIDE:
            steps = f"step {session.step_at(seq)}/{len(session.steps)}" if session.steps else ""
            parts = [self._mode(), *parts, look.line(steps), self._seal()]
        yield look.spread(look.line(session.title, "bold"), look.joined(parts), width)

    def _mode(self) -> Content:
        session = self.session
        if halted := halt(session):
            return look.line(f" {halted} ", f"bold reverse {look.WARNING}")
        if session.record.growing:
            return look.line(" ● LIVE ", f"bold reverse {look.GOOD}")
        return look.line("ended" if session.live else "replay", look.ACCENT)

    def _seal(self) -> Content:
        session, seal = self.session, self.session.seal
        if seal is None:
            unsealed = (
                "" if session.record.growing else "seal not checked" if session.done else "checking the seal"
            )
            return look.line(unsealed, look.MUTED)
        if seal.integrity is Integrity.ALTERED:
            return look.line("✗ seal broken", f"bold {look.BAD}")
        if seal.integrity is Integrity.UNFINISHED:
            return look.line("! unfinished", f"bold {look.WARNING}")
        signer, style = _SIGNERS[session.trust or "unpinned"]
        return look.line(f"sealed, {signer}", style)


class StatusBar(Follower):
    def lines(self, width: int, height: int) -> Iterator[Content]:
        session, playhead = self.session, self.playhead
        trouble = session.failure or session.ending
        left = [look.line(f"! {trouble}", f"bold {look.WARNING}")] if trouble else []
        if playhead.baseline:
            left.append(look.line(f"under {playhead.policy_name}", f"bold {look.WARNING}"))
        if warnings := session.judge.warnings:
            left.append(look.line(f"{plural(len(warnings), 'policy warning')} (5)", f"bold {look.WARNING}"))
        if playhead.filter:
            left.append(self._selection("filter", playhead.filter))
        if playhead.search:
            left.append(self._selection("search", playhead.search))
        if not playhead.filter and session.noise:
            noise = plural(session.noise, "runtime event")
            state = "folded (. shows)" if playhead.folded else "shown (. folds)"
            left.append(look.line(f"{noise} {state}", look.MUTED))
        yield look.spread(look.joined(left), look.joined(self._motion()), width)

    def _selection(self, name: str, selection: Selection) -> Content:
        found = f"{selection.count:,} found"
        if selection.busy:
            found = f"{selection.scanned / max(self.session.total, 1):.0%}, {found}, esc cancels"
        source = selection.source if len(selection.source) <= 30 else f"{selection.source[:29]}…"
        found = selection.failure or found
        return Content.assemble(
            (f"{name} ", look.MUTED), look.line(source, look.ACCENT), look.line(f" ({found})")
        )

    def _motion(self) -> Iterator[Content]:
        session, playhead = self.session, self.playhead
        if playhead.playing:
            yield look.line(f"▶ playing {playhead.speed:g}/s", f"bold {look.GOOD}")
        if playhead.following:
            yield look.line("following" if session.record.growing else "the run has ended", look.GOOD)
        elif session.live and (new := session.total - max(playhead.seen, playhead.seq)) > 0:
            yield look.line(f"↓ {new:,} new (F follows)", f"bold {look.WARNING}")
        if not session.done and not session.record.growing:
            yield look.line(f"checking {session.indexed / max(session.total, 1):.0%}", look.MUTED)
