"""Runs every finder, and returns the mounts, symlinks and variables that a project needs."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from tracewake.tracer._config.project_view import SETTINGS_FOLDER, ProjectView
from tracewake.tracer._config.sandbox_paths import ROOT_HOME, USER_NAME
from tracewake.tracer._project import git
from tracewake.tracer._project.toolchains import ToolchainFinder
from tracewake.tracer._project.view_builder import ViewBuilder, real
from tracewake.tracer._project.workspace_paths import WorkspacePaths


class ProjectNeeds(Struct, frozen=True):
    view: ProjectView
    toolchains: tuple[bytes, ...] = ()
    """Paths that the candidate may read as part of the runtime, whatever the policy lists."""
    history: tuple[bytes, ...] = ()
    """Git data of a repository above the workspace. It covers other files, so a policy must grant it."""


NO_NEEDS = ProjectNeeds(ProjectView())


def discover(
    paths: WorkspacePaths, variables: Mapping[str, str], mounts: Iterable[Path], *, history: bool
) -> ProjectNeeds:
    workspace, view = paths.top, ViewBuilder(variables, paths, mounts)
    finder = ToolchainFinder(view, workspace)
    finder.find()
    git.user_settings(view, workspace)
    git.linked_checkouts(view, workspace, workspace)
    history_paths: list[Path] = []
    if top := git.repository_above(workspace, view.home):
        for folder in workspace.parents[: workspace.parents.index(top) + 1]:
            _dependencies_above(view, finder, folder)
        history_paths = git.history_above(view, top) if history else []
    if os.path.isabs(shell_folder := variables.get("PWD", "")) and real(Path(shell_folder)) == workspace:
        view.keep_symlinks(Path(shell_folder))
    user = "root" if paths.roots.home == ROOT_HOME else USER_NAME
    view.environment |= {"USER": user, "LOGNAME": user, "SHELL": "/bin/sh"}
    found, history_names = view.build(), tuple(map(bytes, history_paths))
    toolchains = (*(path for path in found.tools if path not in history_names), SETTINGS_FOLDER.encode())
    return ProjectNeeds(found, toolchains, history_names)


def _dependencies_above(view: ViewBuilder, finder: ToolchainFinder, folder: Path) -> None:
    """Mount a monorepo's shared .venv and node_modules, and link them from /, the parent of /workspace."""
    finder.virtual_environment(folder / ".venv")
    if os.path.isdir(packages := folder / "node_modules") and real(packages) == packages:
        view.show(packages)
    for name, inside in ((".venv", "bin"), ("node_modules", "")):
        if view.is_visible(real(folder / name / inside)):
            view.links.setdefault(Path("/", name), real(folder / name))
