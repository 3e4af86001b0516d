"""The policy's checks on final files. The observer loads these, and not the verdicts of `final_files`."""

from tracewake.policy._config.loader import Policy
from tracewake.policy._matching.paths import PathPatterns, PatternRoots, canonical, is_in_any
from tracewake.policy._matching.schema_timeout import SchemaTimeBudget, SchemaTimeoutError
from tracewake.records._support.text import encode


class ArtifactRules:
    """The policy's checks on final files, with their paths resolved for one run's workspace."""

    def __init__(self, policy: Policy, roots: PatternRoots) -> None:
        self.source = policy.source
        self.outputs = {roots.path(name): wanted for name, wanted in policy.outputs.items()}
        self.time_budget = SchemaTimeBudget()
        self.closed_folders = [roots.path(name) for name in policy.only_outputs_in]
        self.inspected = [*self.outputs, *self.closed_folders]
        """The paths that the last inventory must cover. For a pattern, the part before its first wildcard."""
        self.inspected += [roots.stem(pattern) for item in policy.canaries for pattern in item.never_in]
        self.canaries = [(encode(item.text), PathPatterns(item.never_in, roots)) for item in policy.canaries]

    def is_about(self, path: bytes) -> bool:
        return self.needs_content(path) or is_in_any(canonical(path), self.closed_folders)

    def needs_content(self, path: bytes) -> bool:
        return canonical(path) in self.outputs or any(where.match(path) for _, where in self.canaries)

    def judges_alike(self, path: bytes, one: bytes, other: bytes) -> bool:
        """Whether the file at this path would get the same verdict with either content."""
        path = canonical(path)
        wanted = self.outputs.get(path)
        if wanted and wanted.needs_content:
            try:
                objections = [wanted.objection_to_content(it, self.time_budget) for it in (one, other)]
            except SchemaTimeoutError:
                return False
            if any(objections) and not all(objections):
                return False
        return all((text in one) == (text in other) for text, where in self.canaries if where.match(path))
