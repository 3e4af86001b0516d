"""Finds the caller's toolchains: by PATH, by their variables, and by the project's virtual environments."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct

from tracewake.tracer._config.sandbox_paths import SYSTEM_PATH
from tracewake.tracer._project import tool_settings
from tracewake.tracer._project.view_builder import ViewBuilder, listing, named_path, read_start, real


class ToolFolder(Struct, frozen=True):
    """A directory that a version manager or a package manager keeps in the home."""

    default_path: str
    variable: str
    """The environment variable that moves the directory elsewhere."""
    parts: str
    """The entries to mount. The others hold settings and credentials, or must be writable."""
    needed_by: str = ""
    """Mount the directory if the project has one of these files. If empty, mount it if PATH leads into it."""


_TOOL_FOLDERS = (
    ToolFolder(".pyenv", "PYENV_ROOT", "bin libexec plugins pyenv.d shims version versions"),
    ToolFolder(".rbenv", "RBENV_ROOT", "bin libexec plugins rbenv.d shims version versions"),
    ToolFolder(".nodenv", "NODENV_ROOT", "bin libexec plugins nodenv.d shims version versions"),
    ToolFolder(".nvm", "NVM_DIR", "alias nvm.sh nvm-exec versions"),
    ToolFolder(".volta", "VOLTA_HOME", "bin layout.v3 layout.v4 tmp tools"),
    ToolFolder(".sdkman", "SDKMAN_DIR", "candidates"),
    ToolFolder(".asdf", "ASDF_DATA_DIR", "bin installs lib libexec plugins shims version.txt"),
    ToolFolder(".local/share/mise", "MISE_DATA_DIR", "installs migrations plugins shims"),
    ToolFolder(
        ".local/share/uv/python", "UV_PYTHON_INSTALL_DIR", "cpython-* pypy-*", "uv.lock .python-version"
    ),
    ToolFolder(
        ".cargo",
        "CARGO_HOME",
        "registry/cache registry/index registry/src git/db git/checkouts",
        "Cargo.toml",
    ),
    ToolFolder("go", "GOPATH", "pkg/mod", "go.mod"),
    ToolFolder("go/pkg/mod", "GOMODCACHE", ".", "go.mod"),
    ToolFolder(".m2", "", "repository wrapper", "pom.xml"),
    ToolFolder(".cache/node/corepack", "COREPACK_HOME", ".", "package.json"),
)
_RUSTUP = ToolFolder(".rustup", "RUSTUP_HOME", "settings.toml toolchains")
_INSTALLED_VERSIONS = ("versions/*", "versions/node/*", "installs/*/*", "candidates/*/*", "tools/image/*/*")
"""Where version managers keep installations. All are mounted, so secrets are masked in each of them."""

_INSTALLATION_MARKS = (
    "conda-meta include/node pkg/tool lib/rustlib lib/modules jre/lib bin/m2.conf Cellar".split()
)
"""Paths that mark a directory as an installation of conda, Node, Go, Rust, Java, Maven or Homebrew."""
_VENV_PARTS = ("bin", "etc", "include", "lib", "lib64", "pyvenv.cfg", "share")
_PREFIX_PARTS = ("include", "lib", "lib64", "libexec", "share")
_PREFIX_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", "MAVEN_HOME", "M2_HOME")
_PASSED_VARIABLES = (
    *_PREFIX_VARIABLES,
    *"""PYENV_VERSION RBENV_VERSION NODENV_VERSION RUSTUP_TOOLCHAIN GOTOOLCHAIN GOFLAGS CGO_ENABLED RUSTFLAGS
    CONDA_DEFAULT_ENV PYTHONPATH NODE_PATH CLASSPATH LD_LIBRARY_PATH PKG_CONFIG_PATH CC CXX AR CFLAGS CXXFLAGS
    CPPFLAGS LDFLAGS TZ""".split(),
)
_VERSION_VARIABLE = re.compile(r"(ASDF|MISE)_\w+_VERSION")
_WINDOWS_DRIVE = re.compile(r"/mnt/[a-z]/")
"""WSL puts Windows' own folders on PATH."""
_PACKAGED_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_MAX_MOUNTS_IN_FOLDER = 256
_MAX_PROJECT_FOLDERS = 500
_PROJECT_DEPTH = 3
_NOT_SOURCES = (".git", "node_modules", "target", "vendor", "__pycache__")


class ToolchainFinder:
    def __init__(self, view: ViewBuilder, workspace: Path) -> None:
        self._view = view
        self._workspace = workspace
        self._seen: set[Path | ToolFolder] = set()
        self._mirrored: list[Path] = []
        self._managers = [(tool, real(self._location(tool))) for tool in _TOOL_FOLDERS if not tool.needed_by]

    def find(self) -> None:
        view, variables = self._view, self._view.variables
        names, environments = _scan_workspace(self._workspace)
        for name in _PREFIX_VARIABLES:
            if os.path.isabs(variables.get(name, "")):
                self._installation(Path(variables[name]))
        search_path = [entry for entry in variables.get("PATH", "").split(":") if entry]
        for entry in dict.fromkeys(search_path):
            if os.path.isabs(entry) and not _WINDOWS_DRIVE.match(entry):
                self._program_folder(Path(entry))
        for folder in environments:
            self.virtual_environment(folder)
        for tool in _TOOL_FOLDERS:
            if names.intersection(tool.needed_by.split()):
                self._tool_folder(tool)
        if any(os.path.exists(f"{entry}/rustup") for entry in search_path):
            self._tool_folder(_RUSTUP)
        if "Cargo.toml" in names:
            tool_settings.cargo(view)
        if "pom.xml" in names:
            tool_settings.maven(view)
        if names & {"build.gradle", "build.gradle.kts"}:
            self._gradle_cache()
        # Link these last, or a link to a read-only directory could replace one that a tool must write.
        for path in sorted(self._mirrored):
            view.link_in_home(str(path.relative_to(view.home)), path)
        for name, value in variables.items():
            if name in _PASSED_VARIABLES or _VERSION_VARIABLE.fullmatch(name):
                view.environment[name] = value
        view.environment["PATH"] = ":".join(dict.fromkeys([*search_path, *SYSTEM_PATH.split(":")]))
        if "pyproject.toml" in names and environments:
            # `uv run` would see that the project has moved, and try to install it again with no network.
            view.environment["UV_NO_SYNC"] = "1"

    def virtual_environment(self, given: Path) -> None:
        """Mount a virtual environment that lies outside the workspace, and the Python it was made from."""
        view, folder = self._view, real(given)
        if not os.path.isfile(folder / "pyvenv.cfg"):
            return
        if not view.is_visible(folder) and os.path.lexists(folder / "bin/python"):
            view.keep_symlinks(given)
            self._show_parts(folder, _VENV_PARTS)
            view.mask_secrets(folder)
        for prefix in base_interpreters(folder):
            if not view.workspace.in_sandbox(real(prefix)):
                self._installation(prefix)
        if view.is_visible(real(folder / "bin/python")):
            view.keep_symlinks(folder / "bin/python")

    def _program_folder(self, given: Path) -> None:
        view, folder = self._view, real(given)
        if not os.path.isdir(folder):
            return
        view.keep_symlinks(given)
        # A workspace symlink such as `.venv` can point anywhere, so accept only a virtual environment.
        if any(view.workspace.in_sandbox(real(path)) for path in (given, *given.parents)):
            self.virtual_environment(folder.parent)
        elif not self._manager_of(folder):
            if folder.name == "bin":
                self._installation(folder.parent)
            self._standalone_programs(folder)

    def _installation(self, given: Path) -> bool:
        """Mount a directory if it is an installation of a known kind, and return whether it is."""
        view, prefix = self._view, real(given)
        if os.path.isfile(prefix / "pyvenv.cfg"):
            if prefix not in self._seen:
                self._seen.add(prefix)
                self.virtual_environment(given)
            return not view.is_shared(prefix)
        if not (_is_python(prefix) or any(os.path.exists(prefix / mark) for mark in _INSTALLATION_MARKS)):
            return False
        view.keep_symlinks(given)
        if view.is_shared(prefix):
            self._standalone_programs(prefix / "bin")
            self._show_parts(prefix, ("lib",))
        elif not view.is_visible(prefix):
            view.show(prefix)
            self._mirror_in_home(prefix)
        view.mask_secrets(prefix)
        return True

    def _standalone_programs(self, folder: Path) -> None:
        """Mount only the executables in, say, ~/.local/bin, with their targets and interpreters."""
        view = self._view
        if folder in self._seen or str(folder) in _PACKAGED_PROGRAMS or view.workspace.in_sandbox(folder):
            return
        self._seen.add(folder)
        entries = listing(folder)
        if view.is_visible(folder):
            for link in filter(os.path.islink, entries):
                if not view.is_visible(real(link)) and os.path.isfile(link) and os.access(link, os.X_OK):
                    self._program(link)
            return
        programs = [path for path in entries if os.path.isfile(path) and os.access(path, os.X_OK)]
        others = sorted(set(entries) - set(programs))
        if not programs:
            return
        # Mount programs one by one if there is a subdirectory: masking it could hide another toolchain.
        has_subfolder = any(os.path.isdir(path) for path in others if path.name != "__pycache__")
        if view.is_shared(folder) or has_subfolder or len(others) > _MAX_MOUNTS_IN_FOLDER:
            for program in programs[:_MAX_MOUNTS_IN_FOLDER]:
                view.show(program)
        else:
            view.show(folder, masking=others)
        self._mirror_in_home(folder)
        if folder.name == "bin":
            self._libraries_beside(folder.parent)
        for program in programs:
            self._program(program)
            if interpreter := re.match(rb"#! *(/\S+)", read_start(program, 256)):
                self._program(named_path(folder, interpreter[1]))

    def _libraries_beside(self, prefix: Path) -> None:
        if prefix == real(self._view.home / ".local"):
            self._show_parts(prefix, ("lib",))
            self._mirror_in_home(prefix / "lib")
        elif not self._view.is_shared(prefix) and not os.path.lexists(prefix / ".git"):
            self._show_parts(prefix, _PREFIX_PARTS)

    def _program(self, given: Path) -> None:
        """Mount a program that a symlink or a `#!` line names, with the installation it belongs to."""
        view, program = self._view, real(given)
        if given.parent.name == "bin" and given != program and not view.is_visible(real(given.parent)):
            self._installation(given.parent.parent)  # A virtual environment's python is itself a symlink.
        if not (view.is_visible(program) or self._manager_of(program)):
            packages = next((path for path in program.parents if path.name == "node_modules"), None)
            if packages or not (program.parent.name == "bin" and self._installation(program.parents[1])):
                view.show(packages or program)
        view.keep_symlinks(given)

    def _manager_of(self, path: Path) -> bool:
        """Mount the version manager that owns `path`, if one does. Returns whether `path` is now visible."""
        for tool, folder in self._managers:
            if path.is_relative_to(folder) and not self._view.is_shared(folder):
                self._tool_folder(tool)
                if path.parent.parent.is_relative_to(folder):
                    self._view.mask_secrets(path.parent)
                if path.name == "shims":
                    tool_settings.default_versions(self._view)
                return self._view.is_visible(path)
        return False

    def _tool_folder(self, tool: ToolFolder) -> None:
        if tool in self._seen:
            return
        self._seen.add(tool)
        folder = self._location(tool)
        for part in tool.parts.split():
            for path in sorted(folder.glob(part)) if "*" in part else [folder / part]:
                self._view.show(path)
                if os.path.exists(path):
                    in_home = os.path.join(tool.default_path, path.relative_to(folder))
                    self._view.link_in_home(in_home, real(path))
        for pattern in _INSTALLED_VERSIONS:
            for version in sorted(folder.glob(pattern)):
                self._view.mask_secrets(real(version))

    def _location(self, tool: ToolFolder) -> Path:
        variables = self._view.variables
        moved = variables.get(tool.variable, "").partition(":")[0]
        if os.path.isabs(moved):
            return Path(moved)
        data = variables.get("XDG_DATA_HOME", "")
        if tool.default_path.startswith(".local/share/") and os.path.isabs(data):
            return Path(data, tool.default_path.removeprefix(".local/share/"))
        return self._view.home / tool.default_path

    def _gradle_cache(self) -> None:
        caches = self._location(ToolFolder(".gradle", "GRADLE_USER_HOME", "")) / "caches"
        if os.path.isdir(caches / "modules-2"):
            self._view.show(caches / "modules-2")
            self._view.environment["GRADLE_RO_DEP_CACHE"] = str(caches)

    def _show_parts(self, folder: Path, parts: tuple[str, ...]) -> None:
        for path in (folder / part for part in parts):
            # Skip a symlink that leaves the directory, or it could expose any other directory.
            if real(path).is_relative_to(folder):
                self._view.show(path)

    def _mirror_in_home(self, path: Path) -> None:
        """Also link `path` from the sandbox's home, for a Makefile that says `$(HOME)/go/bin/tool`."""
        if self._view.home in path.parents and os.path.exists(path):
            self._mirrored.append(path)


def base_interpreters(environment: Path) -> list[Path]:
    """Return a virtual environment's base prefixes. pyvenv.cfg is untrusted, so each must hold a Python."""
    if not (settings := read_start(environment / "pyvenv.cfg")):
        return []
    homes = [named_path(environment, home) for home in re.findall(rb"(?m)^ *home *=(.*)", settings)[:1]]
    prefixes = [folder.parent for folder in (*homes, real(environment / "bin/python").parent)]
    return [prefix for prefix in dict.fromkeys(prefixes) if _is_python(prefix)]


def _is_python(prefix: Path) -> bool:
    versions = (path for path in listing(prefix / "lib") if path.name.startswith(("python", "pypy")))
    return any(os.path.isfile(path / "os.py") for path in versions)


def _scan_workspace(workspace: Path) -> tuple[set[str], list[Path]]:
    """Return the names of the files near the top of the workspace, and its virtual environments."""
    names: set[str] = set()
    environments = []
    folders = [(str(workspace), 0)]
    for folder, depth in islice(folders, _MAX_PROJECT_FOLDERS):
        if depth and os.path.isfile(f"{folder}/pyvenv.cfg"):
            environments.append(Path(folder))
        elif not (depth and os.path.islink(folder)):
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    names.add(entry.name)
                    is_folder = entry.is_dir(follow_symlinks=False) or entry.is_symlink()
                    if is_folder and depth < _PROJECT_DEPTH and entry.name not in _NOT_SOURCES:
                        folders.append((entry.path, depth + 1))
    return names, environments
