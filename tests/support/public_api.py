"""Describes the public interface of the installed Tracewake. Run it to print a release's snapshot."""

import dataclasses
import dis
import enum
import inspect
import json
from importlib import import_module
from itertools import pairwise

import click

PACKAGES = ("records", "policy", "tracer", "flight", "exchange", "controls", "evals", "tui", "cli")


def describe():
    """Maps each public name, member, command and option to what a caller can rely on."""
    described = {}
    for package in PACKAGES:
        module = import_module(f"tracewake.{package}")
        for name in getattr(module, "__all__", ()):
            described |= _python_name(f"{module.__name__}.{name}", getattr(module, name))
    return described | _command("tracewake", import_module("tracewake.cli._main")._tracewake)


def _python_name(path, value):
    if not inspect.isclass(value):
        return {path: _signature(value)}
    if issubclass(value, enum.Enum):
        return {path: {}} | {f"{path}.{member.name}": {"value": member.value} for member in value}
    bases = [base.__name__ for base in value.__mro__[1:] if issubclass(base, BaseException)]
    described = {path: _signature(value) | {"bases": bases}}
    for name in _members(value):
        member = getattr(value, name, None)
        described[f"{path}.{name}"] = _signature(member) if inspect.isroutine(member) else {}
    return described


def _members(cls):
    """Includes the attributes that only `__init__` sets, and leaves out what a library's base class adds."""
    names = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    names |= set(getattr(cls, "model_fields", ()))
    for base in cls.__mro__:
        if base.__module__.startswith("tracewake."):
            names |= set(vars(base)) | _set_by_init(base)
    return sorted(name for name in names if not name.startswith("_") or name in ("__enter__", "__exit__"))


def _set_by_init(cls):
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    steps = pairwise(dis.get_instructions(code) if code else ())
    return {step.argval for owner, step in steps if step.opname == "STORE_ATTR" and "self" in owner.argrepr}


def _signature(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An exception class without an __init__ of its own has no signature.
        return {}
    return {
        "is_async": inspect.iscoroutinefunction(function),
        "parameters": [
            f"{it.name} {it.kind.name} {_default(it)}" for it in parameters if not it.name.startswith("_")
        ],
    }


def _default(parameter):
    if parameter.default is parameter.empty:
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        return "optional" if is_variadic else "required"
    is_plain = isinstance(parameter.default, bool | int | float | str | bytes | tuple | None)
    return f"default={parameter.default!r}" if is_plain else "optional"


def _command(path, command):
    context = click.Context(command)
    arguments = [it for it in command.params if isinstance(it, click.Argument)]
    described = {path: {"required_arguments": sum(it.required for it in arguments)}}
    for position, argument in enumerate(arguments, 1):
        described[f"{path} argument {position}"] = _parameter(argument)
    for option in command.params:
        for flag in (*option.opts, *option.secondary_opts) if isinstance(option, click.Option) else ():
            described[f"{path} {flag}"] = _parameter(option) | {"is_flag": option.is_flag}
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        described |= _command(f"{path} {name}", command.get_command(context, name))
    return described


def _parameter(parameter):
    return {
        "is_required": parameter.required,
        "takes_many": parameter.multiple or parameter.nargs != 1,
        "choices": [str(choice) for choice in getattr(parameter.type, "choices", ())],
    }


def breaks(released, current):
    """Yields a sentence for each way in which a caller of `released` could fail with `current`."""
    for name, before in released.items():
        if (now := current.get(name)) is None:
            yield f"{name} is gone"
            continue
        for key, old in before.items():
            if not _COMPATIBLE.get(key, lambda old, new: old == new)(old, now.get(key)):
                yield f"{name}: {key} was {old} and is {now.get(key)}"
    for name, now in current.items():
        if now.get("is_required") and name not in released and name.rpartition(" -")[0] in released:
            yield f"{name} is a new required option"


def _accepts_the_same_calls(old, new):
    new = new or []
    positional = [it for it in old if "KEYWORD_ONLY" not in it and "VAR_KEYWORD" not in it]
    added = set(new) - set(old)
    return (
        new[: len(positional)] == positional
        and set(old) <= set(new)
        and not any(it.endswith(" required") for it in added)
    )


_COMPATIBLE = {
    "parameters": _accepts_the_same_calls,
    "bases": lambda old, new: set(old) <= set(new or ()),
    "choices": lambda old, new: set(old) <= set(new or old),
    "is_required": lambda old, new: old or not new,
    "takes_many": lambda old, new: new or not old,
    "required_arguments": lambda old, new: new <= old,
}

if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in sorted(describe().items()))
    print("{\n" + ",\n".join(lines) + "\n}")
