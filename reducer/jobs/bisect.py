"""`mreduce bisect`: finds the releases in which a bug came and went.

History is not monotone. So the search starts at a build that fails alike, and looks for the end of
that stretch in each direction. Only a build that passes makes such an end a boundary.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from interestingness import NotReproducedError, UsageError
from interestingness.commands import programs
from interestingness.execution.tool_queries import query_version
from reducer.compiler import releases
from reducer.compiler.drivers import iree_wheels
from reducer.diagnosis.builds import Build, BuildStatus, Rechecker, RecheckResult
from reducer.diagnosis.redaction import redact_paths
from reducer.emit import build_results, files, report
from reducer.emit.build_results import BisectResult, BuildResult
from reducer.emit.plurals import format_counted_noun
from reducer.finding import Claim, Topic
from reducer.inputs.results import StoredBug
from reducer.jobs import command_line_bug, verify
from reducer.session import Session


def bisect(directories: Sequence[str], session: Session) -> BisectResult:
    options = session.options
    is_stored = options.input.endswith(".json") or not options.command
    bugs = (
        verify.load_stored_bugs(session)
        if is_stored
        else [command_line_bug.run_command_and_record_bug(session)]
    )
    if len(bugs) != 1:
        raise UsageError("bisect takes one bug. Give the result.json in that bug's directory.")
    bug = bugs[0]
    if bug.unusable_reason:
        raise UsageError(f"{options.input!r} cannot be run again, since {bug.unusable_reason}.")
    if options.report and not (bug.finding and bug.finding.evidence):
        raise UsageError(
            "--report adds to the report of a result. Reduce with --report and --json."
        )
    builds: dict[str, Build | None] = {
        directory: verify.create_build_from_directory(directory) for directory in directories
    }
    bisection = _Bisection(bug, builds or _load_release_builds(bug, session), session)
    bisect_result = bisection.run(tries_all_cached=True)
    bisect_result = _bisect_original_input(bisection) or bisect_result
    if options.json:
        files.write_json(options.json, bisect_result.to_json())
    if options.report and bug.finding:
        bug.finding.claims += [
            Claim(Topic.RELEASES, sentence) for sentence in bisect_result.sentences
        ]
        files.write_file(options.report, report.format_report(bug.finding))
    return bisect_result


def _bisect_original_input(result_bisection: _Bisection) -> BisectResult | None:
    """The history of the user's own input, if that fails in a build where the result passes.

    A bug can reach smaller programs later than large ones, or be fixed for them earlier.
    """
    bug, session = result_bisection.bug, result_bisection.session
    file = (
        command_line_bug.find_single_program_text_file(bug.original, session)
        if bug.original and result_bisection.passing_ends
        else None
    )
    if file is None:
        return None
    input_bisection = _Bisection(replace(bug, file=file), result_bisection.builds, session)
    if not input_bisection.fails_in_any_build(result_bisection.passing_ends):
        return None
    session.note("input", "it fails in a build where the result passes, so it is bisected itself")
    bisect_result = input_bisection.run(tries_all_cached=False)
    bisect_result.sentences.append(
        "This holds for the whole model. The reproducer fails in fewer builds."
    )
    return bisect_result


def _load_release_builds(bug: StoredBug, session: Session) -> dict[str, Build | None]:
    """Each release, oldest first. It is None if it is yet to be downloaded."""
    if bug.command[0] not in iree_wheels.TOOLS:
        raise UsageError(
            f"mreduce knows no releases of {bug.command[0]}. List your builds, oldest first, with "
            "--bin DIR --bin DIR."
        )
    session.report_progress("asking the package index")
    listed, cached = (
        releases.query_python_version_by_release(session),
        releases.list_cached_releases(),
    )
    if not listed and not cached:
        raise UsageError(
            f"pip finds no {iree_wheels.COMPILER} on your package index, and the cache is empty. "
            "Check the network, or list builds with --bin DIR --bin DIR."
        )
    names = releases.sort_valid_versions([*listed, *cached])
    if not listed:
        session.note("warning", "pip reaches no package index, so only cached releases are used")
    elif missing := len(names) - len(cached):
        session.note(
            "releases",
            f"{len(cached)} of {len(names)} are cached. The search downloads those of the other "
            f"{missing} that it needs, about {iree_wheels.MEGABYTES} MB each, into "
            f"{releases.get_cache_directory()}",
        )
    has_runtime = {
        name
        for name in cached
        if (releases.get_cache_directory() / name / iree_wheels.RUNTIME).is_dir()
    }
    ready = has_runtime if bug.inputs else set(cached)
    names = names if listed else [name for name in names if name in ready]
    return {
        name: Build(name, releases.fetch_release_tools(name, bool(bug.inputs), session))
        if name in ready
        else None
        for name in names
    }


@dataclass
class _Bisection:
    bug: StoredBug
    builds: dict[str, Build | None]
    session: Session
    results: dict[str, RecheckResult] = field(default_factory=dict)
    passing_ends: list[str] = field(default_factory=list)  # the builds beyond each boundary

    def __post_init__(self) -> None:
        self._rechecker = Rechecker(
            self.bug,
            self._get_or_download_build(self._list_builds_in_probe_order()[0]),
            self.session,
        )
        if reason := self._rechecker.bug.unusable_reason:
            raise UsageError(f"the result cannot be run again, since {reason}.")

    def fails_in_any_build(self, names: list[str]) -> bool:
        self._test_untested_builds(names)
        return any(map(self._fails_in_build, names))

    def run(self, tries_all_cached: bool) -> BisectResult:
        names, likely = list(self.builds), self._list_builds_in_probe_order()
        cached = [name for name in names if self.builds[name]]  # These cost no download.
        self._test_untested_builds(cached if tries_all_cached else likely[:1])
        likely.sort(key=lambda name: name not in self.results)
        start = next(filter(self._fails_in_build, likely), None)
        if start is None:
            table = "\n".join(self._create_bisect_result().format_release_rows())
            raise NotReproducedError(f"no build fails with: {self.bug.failure.summary}\n{table}")
        start_index = names.index(start)
        earlier, later = (
            self._find_failing_range_end(names[start_index::-1]),
            self._find_failing_range_end(names[start_index:]),
        )
        bisect_result = self._create_bisect_result()
        self.passing_ends = [
            end for _, end in (earlier, later) if end and self._passes_in_build(end)
        ]
        bisect_result.first_broken = earlier[0] if self._passes_in_build(earlier[1]) else None
        bisect_result.first_fixed = later[1] if self._passes_in_build(later[1]) else None
        bisect_result.sentences = [
            self._describe_first_broken_build(*earlier),
            self._describe_first_fixed_build(*later),
        ]
        return bisect_result

    def _list_builds_in_probe_order(self) -> list[str]:
        """The user's own release, and then ever finer samples of the others, the newest first."""
        finding, names = self.bug.finding, list(self.builds)[::-1]
        user_release = iree_wheels.parse_release_version(
            (finding and finding.compiler_version) or ""
        )
        samples = (names[:: 1 << shift] for shift in (3, 2, 1, 0))
        return list(
            dict.fromkeys(
                itertools.chain(
                    [user_release] if user_release in self.builds and user_release else [], *samples
                )
            )
        )

    def _find_failing_range_end(self, names: list[str]) -> tuple[str, str | None]:
        """The last of `names` that fails as the first one does, and the one after it."""
        while True:
            tested_indices = [index for index, name in enumerate(names) if name in self.results]
            other = next(
                (index for index in tested_indices if not self._fails_in_build(names[index])),
                len(names),
            )
            last = max(index for index in tested_indices if index < other)
            if last + 1 < other:
                self._test_untested_builds(
                    [names[-1] if other == len(names) else names[(last + other) // 2]]
                )
            elif other == len(names) or not self._retest_without_unknown_flags(
                names[other], names[last]
            ):
                return names[last], next(iter(names[other:]), None)

    def _retest_without_unknown_flags(self, name: str, failing: str) -> bool:
        """Runs a build again without the flags that it lacks, if the bug does not need those."""
        rechecker, session = self._rechecker, self.session
        if self.results[name].status is not BuildStatus.UNREADABLE:
            return False
        unknown = session.call(rechecker.list_unknown_flags, self._get_or_download_build(name))
        if (
            unknown
            and session.call(
                rechecker.recheck_on_build, self._get_or_download_build(failing), unknown
            ).status
            is BuildStatus.FAILS
        ):
            result = session.call(
                rechecker.recheck_on_build, self._get_or_download_build(name), unknown
            )
            reason = f"without {' '.join(unknown)}, which it lacks and the bug does not need"
            self.results[name] = replace(
                result, detail="; ".join(filter(None, (result.detail, reason)))
            )
        return self._fails_in_build(name)

    def _get_or_download_build(self, name: str) -> Build:
        if (build := self.builds[name]) is None:
            self.session.report_progress(f"downloading {name}")
            directory = releases.fetch_release_tools(name, bool(self.bug.inputs), self.session)
            build = self.builds[name] = Build(name, directory)
        return build

    def _test_untested_builds(self, names: Sequence[str]) -> None:
        new = [name for name in names if name not in self.results]
        started = [
            self.session.submit(self._rechecker.recheck_on_build, self._get_or_download_build(name))
            for name in new
        ]
        for name, future in zip(new, started, strict=True):
            self.session.report_progress(f"running {name}")
            self.results[name] = self.session.wait_for_result(future)

    def _fails_in_build(self, name: str) -> bool:
        self._test_untested_builds([name])
        return self.results[name].status is BuildStatus.FAILS

    def _passes_in_build(self, name: str | None) -> bool:
        return name is not None and self.results[name].status is BuildStatus.FIXED

    def _create_build_result(self, name: str) -> BuildResult:
        result = self.results[name]
        return BuildResult(name, result.status, redact_paths(result.detail), result.command)

    def _create_bisect_result(self) -> BisectResult:
        rows = [self._create_build_result(name) for name in self.builds if name in self.results]
        return BisectResult(self.bug.failure, rows)

    def _describe_first_broken_build(self, first: str, before: str | None) -> str:
        if before is None:
            oldest = f"the oldest of the {format_counted_noun(len(self.builds), 'build')}"
            return f"It already fails in {_shorten_build_name(first)}, {oldest}."
        description = (
            f"{_shorten_build_name(before)} "
            f"{build_results.format_outcome(self._create_build_result(before))}"
        )
        if self._passes_in_build(before):
            return (
                f"It broke in {_shorten_build_name(first)}: "
                f"{description}.{self._describe_commit_range(before, first)}"
            )
        return (
            f"It is not known when it broke: {_shorten_build_name(first)} fails alike, and "
            f"{description}."
        )

    def _describe_first_fixed_build(self, last: str, after: str | None) -> str:
        if after is None:
            return f"It still fails in {_shorten_build_name(last)}, the newest build."
        if self._passes_in_build(after):
            commits = self._describe_commit_range(last, after)
            return (
                f"It is fixed in {_shorten_build_name(after)}: {_shorten_build_name(last)} still "
                f"fails.{commits}"
            )
        outcome_text = build_results.format_outcome(self._create_build_result(after))
        description = f"{_shorten_build_name(after)} {outcome_text}"
        return (
            f"It is not known to be fixed: {_shorten_build_name(last)} fails alike, and "
            f"{description}."
        )

    def _describe_commit_range(self, older: str, newer: str) -> str:
        tools = (
            self._get_or_download_build(name).find_tool(self.bug.command[0], self.session.cwd)
            for name in (older, newer)
        )
        versions = [
            query_version(programs.resolve_native_binary(tool), self.session.scratch)
            for tool in tools
            if tool
        ]
        address = iree_wheels.format_github_compare_url(*versions)
        return f" The commits between them are {address}." if address else ""


def _shorten_build_name(name: str) -> str:
    """A build's name for text that is sent: its version, or the last two parts of its directory."""
    return str(Path(*Path(name).parts[-2:])) if Path(name).is_absolute() else name
