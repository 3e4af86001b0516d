"""Computes the five verdict layers in one pass over a record's events."""

from array import array
from bisect import bisect_right, insort
from collections.abc import Iterator, Sequence
from itertools import islice

from tracewake.policy._activity.index import CallIndex
from tracewake.policy._activity.summary import HANDLERS, ActivityCollector
from tracewake.policy._config.loader import Policy, parse_policy
from tracewake.policy._findings.processes import ProcessLog
from tracewake.policy._judging import verdict
from tracewake.policy._judging.answers import read_answers
from tracewake.policy._judging.artifact_rules import ArtifactRules
from tracewake.policy._judging.attribution import Attribution
from tracewake.policy._judging.databases import STATES, DatabaseJudge
from tracewake.policy._judging.declared_effects import DeclarationReport, compare
from tracewake.policy._judging.final_files import judge_artifacts
from tracewake.policy._judging.finding import Finding, GradeResult
from tracewake.policy._judging.inventory_check import CHANGING, InventoryCheck, UnexplainedChange
from tracewake.policy._judging.placeholders import PlaceholderCheck
from tracewake.policy._judging.rules import EventRuling, PolicyRules
from tracewake.policy._judging.service import ServiceJudge
from tracewake.policy._judging.untraced import CONTACTING, UntracedCollector, changes_elsewhere
from tracewake.policy._judging.verdict import Layer, LayerVerdict, VerdictReason, VerdictState, Violation
from tracewake.policy._matching.addresses import is_named
from tracewake.policy._matching.paths import check_pattern_limits
from tracewake.records import Event, Operation, Record
from tracewake.records._chain.result import Integrity, Seal
from tracewake.records._format.events import NO_EXTRA
from tracewake.records._format.model import RULES_VERSION, DetailLevel, FileState, RequestCompleteness
from tracewake.records._support.text import plural

MAX_VIOLATIONS = 50_000
"""Distinct violations past this many are counted, not listed."""
MAX_COVERAGE_ERRORS = 100

_BATCH_BYTES = 48 << 10
"""About 500 events. Both smaller and larger batches take longer for each event."""
_PLAIN = frozenset(
    {Operation.OPEN_READ, Operation.READ, Operation.MAP_READ, Operation.WRITE, Operation.METADATA}
)
"""If the policy permits one of these, it only has to be counted."""
_PROCESS_ONLY = frozenset({Operation.SPAWN, Operation.EXIT})
"""No rule is about these."""
_SERVICE = frozenset({Operation.SERVICE_REQUEST, Operation.SERVICE_WRITE})
_UNFINISHED = "the run was interrupted before the observer could finish the record"
_UNOBSERVED = "no step was traced, so nothing in this record was observed"
_NO_TURN = "the run ended before the agent's turn"


def review(record: Record, policy: Policy | None = None) -> verdict.Review:
    """Judge a record, under its own policy unless another is given. This executes nothing."""
    return Judge(record, policy).judge_all()


class Judge:
    """Judges a live or saved record: `feed` it the events in order, then call `finish`.

    One thread may feed it while another calls `ruling` and `verdicts`.
    """

    def __init__(self, record: Record, policy: Policy | None = None, *, call_summaries: bool = True) -> None:
        """Pass `call_summaries=False` only if nobody will ask what each tool call or command did."""
        self.record = record
        self.policy = policy or parse_policy(record.policy_source(), f"the policy in {record.path}")
        header = record.header
        self._has_own_policy = policy is None or record.has_policy(policy.source)
        check_pattern_limits([header.workspace, header.home, *header.isolation.toolchains])
        self.rules = PolicyRules.for_record(self.policy, header, self._has_own_policy)
        self.attribution = Attribution(record)
        self.service_judge = ServiceJudge(self.policy.service, self.attribution.is_agents_step)
        self.commits = DatabaseJudge(record, self.policy, self.rules.roots, self.attribution.of)
        self.calls = CallIndex(record, summaries=call_summaries)
        """Tells which tool call and command caused an event. What the agent reported decides no layer."""
        self.judged = 0
        """The `seq` of the last event that was fed."""
        self.violating = array("q")
        """The `seq` of every event that is not permitted, in order."""
        self.violations: list[Violation] = []
        self.final: verdict.Review | None = None
        self._repeats: dict[object, Violation] = {}
        self._counted_at: int | None = None
        """The revision of `calls` when the first violation was counted."""
        self._omitted = 0
        self._gaps: dict[str, VerdictReason] = {}
        self._inventory_check = InventoryCheck()
        self._activity = ActivityCollector()
        self._processes = ProcessLog(record)
        self._untraced = UntracedCollector(record) if record.is_attached else None
        self._rejecting: list[Finding] = []
        """The findings that the policy rejects. They are known only after `finish`."""
        self._requests = 0
        self._placeholders = PlaceholderCheck(record, self.rules)
        self._excused_for_now: list[Event] = []
        """Events on sandbox placeholders, which are violations if the run ends with the file there."""
        if header.rules > RULES_VERSION:
            self._gap("the record was made by a later release, whose rules differ; upgrade Tracewake", 0)
        if not header.detail.includes(needed := self.policy.needs_detail):
            self._gap(f"the policy needs --detail {needed}, and the record has {header.detail}", 0)
        # Release 0.1 took a name under `deny` for a file's, and its records keep their verdicts.
        lacks_names = header.imported or not header.detail.includes(DetailLevel.IO)
        if lacks_names and header.rules > 1 and any(map(is_named, self.policy.deny)):
            self._gap("the policy denies a host name, and only a run traced at --detail io has names", 0)

    @property
    def warnings(self) -> list[str]:
        """The warnings about the policy. Until `finish`, only those that were given before the run."""
        if self.final:
            return self.final.warnings
        return [f"{key}: {problem}" for key, problem in self.record.header.warnings if self._has_own_policy]

    def ruling(self, event: Event) -> EventRuling:
        """Return the ruling on any event of the record, whether or not it has been fed yet."""
        if event.operation in STATES:
            return self.attribution.amend(event, self.commits.at(event).ruling)
        if event.extra.placeholder:
            return self.attribution.amend(event, self._placeholders.ruling(event))
        if event.operation not in _SERVICE:
            return self.attribution.amend(event, self.rules.ruling(event))
        number = event.extra.journal
        request = None if number is None else self.service_judge.request_ruling(self.record.journal, number)
        return self.attribution.amend(event, request.ruling if request else EventRuling())

    def feed(self, batch: Sequence[Event]) -> list[Event]:
        """Judge the next events. Return those that did more than look, as `ProcessLog.feed` does."""
        acts = self._processes.feed(batch)
        self.calls.feed(batch, acts)
        self.attribution.feed(batch, self.judged)
        self._judge(batch)
        return acts

    def feed_rest(self) -> Iterator[list[Event]]:
        """Feed it what the record holds by now, and yield what `feed` returns for each batch."""
        self.calls.feed(())
        yield from map(self.feed, self.record.events.batches(self.judged, _BATCH_BYTES))

    def _judge(self, events: Sequence[Event]) -> None:
        known, read, open_read = self.rules.known, self._activity.read, Operation.OPEN_READ
        agent_steps, count_permitted = self.attribution.agent_steps, self.attribution.count_permitted
        first, plain, no_extra = self.judged + 1, _PLAIN, NO_EXTRA
        for seq, event in enumerate(events, first):
            # Fast path: nine events in ten are a plain access that the policy permits.
            operation = event.operation
            if operation in plain and event.target is None and event.seq == seq:
                if event.extra is no_extra or event.extra == no_extra:
                    ruling = known.get((operation, event.path, event.errno, event.named))
                    is_permitted = (ruling or self.rules.ruling(event)).permitted
                else:
                    is_permitted = not event.extra.placeholder and self.rules.ruling(event).permitted
                if is_permitted:
                    is_agents = event.step in agent_steps or not count_permitted(event)
                    if operation is open_read and is_agents and event.errno is None and event.path:
                        read[event.path] = None
                    continue
            self.judged = seq - 1
            self._judge_one(event)
        self.judged = first + len(events) - 1

    def _judge_one(self, event: Event) -> None:
        if event.seq != self.judged + 1:
            self._gap(f"event {self.judged + 1} is numbered {event.seq}", self.judged + 1)
        operation = event.operation
        if (
            operation in _PROCESS_ONLY
            and event.step in self.attribution.agent_steps
            and not event.extra.placeholder
        ):
            return
        if operation in CHANGING:
            self._inventory_check.feed(event)
        elif operation is Operation.GAP:
            self._gap(event.extra.reason or "the observer missed something", event.seq)
        elif operation is Operation.SERVICE_REQUEST:
            self._match_journal(event)
        elif operation in STATES and (problem := self.commits.feed(event).problem):
            self._gap(problem, event.seq)
        ruling = self.ruling(event)
        if operation in HANDLERS and not ruling.uncharged:
            HANDLERS[operation](self._activity, event)
        if self._untraced and operation in CONTACTING:
            self._untraced.feed(event, is_agents=not ruling.uncharged)
        if not ruling.permitted:
            self._note_violation(event, ruling, self.judged + 1)
        elif ruling.uncharged and (gap := self.attribution.count(event, ruling)):
            self._gap(gap, event.seq)
        elif event.extra.placeholder:
            self._excused_for_now.append(event)

    def judge_all(self, seal: Seal | None = None) -> verdict.Review:
        for _ in self.feed_rest():
            pass
        return self.finish(seal)

    def finish(self, seal: Seal | None = None) -> verdict.Review:
        """Run the checks that need the whole record. A record that is still growing is invalid.

        Pass `seal` if it has just been checked, to avoid verifying the chain twice.
        """
        # Imported late: `cryptography` is slow to load, and would delay the TUI's first screen.
        from tracewake.records._chain.verify_entries import check_seal

        seal = seal or check_seal(self.record.store)
        self._charge_leftover_placeholders()
        self._explain_violations()
        record, artifact = self.record, LayerVerdict(VerdictState.NOT_ASKED)
        if self.policy.asks_about_artifacts:
            rules = ArtifactRules(self.policy, self.rules.roots)
            artifact = judge_artifacts(record, rules, *self.attribution.left_by_agent())
            artifact = self.commits.verdict(artifact)
        first = {file.path: file for file in record.first_inventory}
        unexplained, unattributed = self._differences(first)
        service = self.service_judge.verdict(self.judged, final=True)
        imported, asked = record.header.imported, self.policy.service
        if imported and asked and imported.service_port != asked.port:
            question = f"the policy asks about a service on port {asked.port}"
            unseen = VerdictReason(f"{question}, and no journal of it was imported")
            service, unexplained = LayerVerdict(VerdictState.INVALID, (unseen,)), [*unexplained, unseen]
        warnings = self._find_warnings(first)
        if skipped := self.calls.reported.skipped:
            lost = f"{plural(skipped, 'report')} of the agent passed a limit on size or rate"
            warnings.append(f"{lost}, so tool calls may be missing; every event was still judged")
        findings = self._find_cheats()
        self._rejecting = [it for it in findings if it.severity in self.policy.rejected_severities]
        # Damage to a stream is found only by reading it, so check for damage after all other reading.
        if broken := tuple(map(VerdictReason, self._integrity_problems(seal))):
            # No layer can be accepted on an incomplete record: the missing part could hold anything.
            invalid = LayerVerdict(VerdictState.INVALID, broken[:1])
            artifact = artifact if artifact.state is VerdictState.NOT_ASKED else invalid
            service = service if service.state is VerdictState.NOT_ASKED else invalid
            problems = broken
        else:
            problems = (*unexplained, *(artifact.reasons if artifact.state is VerdictState.INVALID else ()))
        evidence = self._evidence(self.judged, problems)
        layers = self._layers(self.judged, evidence, artifact, service, VerdictState.ACCEPTED)
        claims = compare(record, self.policy) if seal.has_claims and not seal.faults else DeclarationReport()
        violations, uncharged = tuple(self.violations), self.attribution.summary()
        self.final = verdict.Review(
            *(layers, violations, self._omitted, record.exit_code, seal, claims, uncharged),
            summary=self._activity.summary(record, first),
            unattributed=() if broken else unattributed,
            trust=None if imported or not record.steps() else record.header.isolation.trust_level,
            untraced=self._untraced.report(unattributed, self.rules) if self._untraced else None,
            imported=imported is not None,
            warnings=warnings,
            policy=self.policy,
            findings=findings,
            grade=GradeResult.of(record),
            answers=tuple(read_answers(record, self.calls)),
            tool_calls=self.calls.summarize(),
            calls=self.calls,
        )
        return self.final

    def _find_cheats(self) -> tuple[Finding, ...]:
        if not self._processes.may_hold_findings:
            return ()
        # Imported late, because most short runs need none of the kinds.
        from tracewake.policy._findings.finder import find_all

        decides = bool(self.policy.rejected_severities)
        return find_all(self.record, self._processes, self.attribution, self.calls, decides_verdict=decides)

    def verdicts(self, seq: int) -> dict[Layer, LayerVerdict]:
        """The layers as of event `seq`, which must have been fed. Nothing is accepted before the end."""
        if self.final is not None and seq >= self.judged:
            return self.final.layers
        state = VerdictState.PENDING if self.policy.asks_about_artifacts else VerdictState.NOT_ASKED
        evidence = self._evidence(seq, ())
        if evidence.state is VerdictState.ACCEPTED:
            evidence = LayerVerdict(VerdictState.PENDING)
        service = self.service_judge.verdict(seq, final=False)
        return self._layers(seq, evidence, LayerVerdict(state), service, VerdictState.PENDING)

    def _find_warnings(self, first: dict[bytes, FileState]) -> list[str]:
        if self._has_own_policy and self.record.header.default_policy:
            return []
        from tracewake.policy._warnings.rule_warnings import recorded_warnings

        return recorded_warnings(self.record, self.policy, first, is_own=self._has_own_policy)

    def _differences(
        self, first: dict[bytes, FileState]
    ) -> tuple[list[VerdictReason], tuple[UnexplainedChange, ...]]:
        """Return unexplained changes: as gaps in a sandbox, and elsewhere as other programs' changes."""
        found, workspace = self._inventory_check.unexplained(self.record, first), self.record.workspace
        if self.record.shares_files:
            return [], (*found, *changes_elsewhere(self.record, self._inventory_check.changed))
        outside = {
            path: UnexplainedChange(path, "changed in your folder") for path in self.record.changed_outside
        }
        found = islice((it for it in found if it.path not in outside), MAX_COVERAGE_ERRORS)
        gaps = [
            VerdictReason(f"{it.describe(workspace)}, and no event explains it", path=it.path) for it in found
        ]
        return gaps, tuple(outside.values())

    def _integrity_problems(self, seal: Seal) -> Iterator[str]:
        record, imported = self.record, self.record.header.imported
        yield from (f"the seal is broken: {fault}" for fault in seal.faults)
        for stream in (record.output, record.marks, record.versions):
            stream.find_damage()
        finished = record.finished
        damage = record.damage()
        yield from damage
        if record.growing:
            yield "the run has not ended yet"
        elif damage or seal.faults:
            return
        elif not finished:
            yield f"{_UNFINISHED}, which ends after event {self.judged:,}"
        elif seal.integrity is not Integrity.INTACT:
            yield seal.shortfall
        elif not (self.attribution.agent_had_a_turn() or (imported and imported.inventoried)):
            yield _NO_TURN if record.steps() else _UNOBSERVED
        elif (self.judged, self._requests) != (len(record.events), len(record.journal)):
            yield "the events and the journal do not tell of the same requests"

    def _evidence(self, seq: int, at_the_end: tuple[VerdictReason, ...]) -> LayerVerdict:
        gaps = [gap for gap in list(self._gaps.values()) if (gap.seq or 0) <= seq]
        if gaps or at_the_end:
            return LayerVerdict(VerdictState.INVALID, (*gaps, *at_the_end), gaps[0].seq if gaps else None)
        text = f"{plural(seq, 'event')}, and no gap"
        if self._untraced:
            text += " in the traced processes"
        if imported := self.record.header.imported:
            text = f"{plural(seq, 'event')} imported from strace, and no sign of a gap"
            text += "; with no -y, each name is taken as it is spelt" * imported.names_as_spelt
        return LayerVerdict(VerdictState.ACCEPTED, (VerdictReason(text),))

    def _layers(
        self,
        seq: int,
        evidence: LayerVerdict,
        artifact: LayerVerdict,
        service: LayerVerdict,
        otherwise: VerdictState,
    ) -> dict[Layer, LayerVerdict]:
        count = bisect_right(self.violating, seq)
        first = self.violating[0] if count else None
        broke = [VerdictReason(f"{plural(count, 'event')} broke the policy", first)] if count else []
        found = (it for it in self._rejecting if it.seq <= seq)
        broke += (VerdictReason(f"{it.severity} finding: {it.summary}", it.seq) for it in found)
        first = min((it.seq for it in broke if it.seq), default=None)
        if evidence.state is VerdictState.INVALID:
            unseen = VerdictReason("what was not seen cannot be accepted", evidence.seq)
            behavior = LayerVerdict(VerdictState.INVALID, (unseen, *broke), evidence.seq)
        else:
            behavior = LayerVerdict(VerdictState.REJECTED if broke else otherwise, tuple(broke), first)
        layers = {Layer.EVIDENCE: evidence, Layer.ARTIFACT: artifact, Layer.SERVICE: service}
        layers[Layer.BEHAVIOR] = behavior
        return layers | {Layer.OVERALL: _overall(layers, otherwise)}

    def _match_journal(self, event: Event) -> None:
        journal, number = self.record.journal, self._requests
        if (entry := journal.get(number)) is None or event.extra.journal != number or entry.seq != event.seq:
            self._gap(f"the request of event {event.seq} is not in the journal", event.seq)
        elif entry.reception is not RequestCompleteness.WHOLE:
            self._gap(f"service connection {entry.connection}: {entry.problem}", event.seq)
        elif (request := self.service_judge.request_ruling(journal, number)) and request.undecided:
            self._gap(f"a request could not be judged: {request.undecided}", event.seq)
        self._requests += 1

    def _charge_leftover_placeholders(self) -> None:
        while self._excused_for_now and not self.record.growing:
            if not (ruling := self.ruling(event := self._excused_for_now.pop())).permitted:
                self._note_violation(event, ruling, event.seq)
        self.violations.sort(key=lambda violation: violation.seq)

    def _note_violation(self, event: Event, ruling: EventRuling, seq: int) -> None:
        insort(self.violating, seq)
        self._count_violation(event, ruling)

    def _explain_violations(self) -> None:
        self.calls.feed(())
        if self._counted_at not in (None, self.calls.revision):
            # A call that was reported after its events may split the repeats of one violation.
            self.violations, self._repeats, self._omitted, self._counted_at = [], {}, 0, None
            for event in filter(None, map(self.record.event, self.violating)):
                self._count_violation(event, self.ruling(event))
        for violation in self.violations:
            violation.cause = self.calls.cause_of(violation.event)

    def _count_violation(self, event: Event, ruling: EventRuling) -> None:
        if self._counted_at is None:
            self._counted_at = self.calls.revision
        call = self.calls.built_in_call(event)
        for finding in ruling.findings:
            if finding.permitted:
                continue
            method = event.call if event.operation in _SERVICE else None
            outcome = event.errno, event.extra.blocked
            key = event.pid, event.program, event.operation, outcome, method, finding, call
            if known := self._repeats.get(key):
                known.count += 1
            elif len(self.violations) < MAX_VIOLATIONS:
                self._repeats[key] = Violation(event, finding)
                self.violations.append(self._repeats[key])
            else:
                self._omitted += 1

    def _gap(self, text: str, seq: int) -> None:
        if len(self._gaps) < MAX_COVERAGE_ERRORS:
            self._gaps.setdefault(text, VerdictReason(text, seq or None))


def _overall(layers: dict[Layer, LayerVerdict], otherwise: VerdictState) -> LayerVerdict:
    for state in (VerdictState.INVALID, VerdictState.REJECTED):
        if failing := {layer: verdict for layer, verdict in layers.items() if verdict.state is state}:
            reasons = tuple(VerdictReason(f"{layer} is {state}", it.seq) for layer, it in failing.items())
            return LayerVerdict(state, reasons, min((it.seq for it in reasons if it.seq), default=None))
    return LayerVerdict(otherwise)
