"""The public interface as data, `{subject: {member: [traits]}}`, and what would break its users.

A trait is something that a caller may rely on, so traits can be gained but not lost. `REQUIRED`
is a demand on the caller, so it can be lost but not gained.
"""

import dataclasses
import importlib
import inspect
import json
import re
import subprocess
from contextlib import contextmanager
from types import UnionType
from typing import Literal, NotRequired, get_args, get_origin, get_type_hints, is_typeddict

import httpx
import typer

import d3_apple
from d3_apple._cli.app import app

from .release import D3

REQUIRED = "required"
PORT_MODULES = ("d3_coreml_image", "d3_coreml_text", "d3_coreml_video", "d3_mlx_video")
# The port's classes inherit these, but only a private type can be passed to them.
INTERNAL_METHODS = {"batch_tokens", "run", "run_batch"}
# Commands that are refused for the "?", with a list of the names that could stand there.
NAME_LISTS = {
    "d3 bench WORKLOADS": "bench ? --model sample",
    "d3 bench --against": "bench --against ? --model sample",
    "d3 bench --without": "bench --without ? --model sample",
    "d3 convert coreml --preset": "convert coreml sample --preset ?",
    "--backend": "ask --backend ? --model sample --state Hello --noul Polite?",
}
ROUTES_OUTSIDE_OPENAPI = ("GET /", "GET /docs", "GET /openapi.json", "HEAD /health")
REQUEST = {"state": "Hello", "questions": {"q": {"type": "noul", "instructions": "Polite?"}}}


def breaks(released, today):
    """A line for each way in which a user of `released` could fail on `today`."""
    for subject, members in released.items():
        if subject not in today:
            yield f"{subject} is gone"
            continue
        for member, traits in members.items():
            if member not in today[subject]:
                yield f"{subject}: {member} is gone"
            elif lost := set(traits) - {REQUIRED, *today[subject][member]}:
                yield f"{subject}: {member} lost {sorted(lost)}, and has {today[subject][member]}"
        for member, traits in today[subject].items():
            if REQUIRED in traits and REQUIRED not in members.get(member, ()):
                yield f"{subject}: {member} is now required"


def python():
    found = {"d3_apple": {name: [] for name in dir(d3_apple)}}
    for name in d3_apple.__all__:
        found.update(describe(name, getattr(d3_apple, name)))
    for name in PORT_MODULES:
        exported = vars(importlib.import_module(name)).items()
        found[name] = {key: [] for key, value in exported if _is_public(key, value)}
    return found


def describe(name, value):
    """The subjects that one public name brings."""
    if is_typeddict(value):
        yield name, dict(_keys(value, given=name.endswith("Question")))
    elif isinstance(value, UnionType):
        yield name, dict(_variants(value))
    elif inspect.isclass(value):
        yield from _class(name, value)
    elif callable(value):
        yield f"{name}()", dict(_parameters(value))


def _is_public(name, value):
    return name in d3_apple.__all__ and getattr(d3_apple, name) is value


def _class(name, cls):
    members = {
        f"is a {base.__name__}": []
        for base in cls.__mro__[1:-1]
        if base.__module__ == "builtins" or _is_public(base.__name__, base)
    }
    if dataclasses.is_dataclass(cls):
        members |= {field.name: ["field"] for field in dataclasses.fields(cls)}
    if inspect.isfunction(cls.__init__):
        yield f"{name}()", dict(_parameters(cls))
    abstract = getattr(cls, "__abstractmethods__", ())
    for key, method in inspect.getmembers(cls, inspect.isfunction):
        if key in ("__enter__", "__exit__"):
            members[key] = ["method"]
        elif not key.startswith("_") and key not in INTERNAL_METHODS:
            members[key] = ["method"]
            yield f"{name}.{key}()", dict(_parameters(method.__get__(cls)))
    yield name, members | {key: [*members.get(key, ()), REQUIRED] for key in sorted(abstract)}


def _parameters(function):
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        if one.kind is one.VAR_KEYWORD:
            for options in get_args(one.annotation):  # Unpack[a TypedDict]
                for key in get_type_hints(options):
                    yield key, ["keyword", *[REQUIRED] * (key in options.__required_keys__)]
        elif one.kind is one.VAR_POSITIONAL:
            yield "*", [f"position {position}"]
        else:
            traits = {
                f"position {position}": one.kind is not one.KEYWORD_ONLY,
                "keyword": one.kind is not one.POSITIONAL_ONLY,
                REQUIRED if one.default is one.empty else _default(one.default): True,
            }
            yield one.name, _those_true(traits)


def _keys(typed_dict, given=False, prefix=""):
    """A key that is never absent is a demand if the caller gives the dict, and else a promise."""
    for key, hint in get_type_hints(typed_dict, include_extras=True).items():
        optional = get_origin(hint) is NotRequired or key in typed_dict.__optional_keys__
        hint = get_args(hint)[0] if get_origin(hint) is NotRequired else hint
        traits = [] if optional else [REQUIRED if given else "always"]
        if get_origin(hint) is Literal:
            traits += [f"may be {value}" for value in get_args(hint)]
        elif hint in (str, int, float, bool):
            traits.append(hint.__name__)
        yield prefix + key, traits
        if is_typeddict(hint):
            yield from _keys(hint, given, f"{prefix}{key}.")


def _variants(union):
    """Public members go by their names, and private ones by the values of their first key."""
    for variant in get_args(union):
        if _is_public(variant.__name__, variant):
            yield variant.__name__, []
            continue
        tag, *_ = get_type_hints(variant).values()
        for value in get_args(tag):
            yield from list(_keys(variant, prefix=f"{value}."))[1:]


def commands():
    return dict(describe_command("d3", typer.main.get_command(app)))


def describe_command(name, command, parent=None):
    context = command.context_class(command, parent=parent, **command.context_settings)
    command.make_parser(context)  # `d3 ask` sets here how many values its flags take
    members, position = {}, 0
    for one in command.get_params(context):
        is_flag = getattr(one, "is_flag", False)
        traits = {
            "switch" if is_flag else f"takes {'any number' if one.nargs < 0 else one.nargs}": True,
            "fractions": "float" in str(one.type_descriptor.annotation),
            "repeats": one.multiple,
            REQUIRED if one.required else _default(one.default): True,
        }
        if one.param_type_name == "argument":
            position += 1
            members[f"argument {position}"] = _those_true(traits)
        else:
            flag, *others = sorted(one.opts, key=len, reverse=True)
            forms = [f"or {form}" for form in others] + [f"off {x}" for x in one.secondary_opts]
            members[flag] = forms + _those_true(traits)
    yield name, members
    for key, inner in getattr(command, "commands", {}).items():
        yield from describe_command(f"{name} {key}", inner, context)


def names():
    found = {}
    for subject, arguments in NAME_LISTS.items():
        refusal = subprocess.run([*D3, *arguments.split()], capture_output=True, text=True).stderr
        listed = re.search(r"(?:one of|choose from) ([\w-]+(?:, [\w-]+)+)", refusal)
        assert listed, refusal
        found[subject] = {name: [] for name in listed[1].split(", ")}
    return found


def routes():
    with _server() as client:
        paths = client.get("/openapi.json").json()["paths"]
        described = [f"{method.upper()} {path}" for path in paths for method in paths[path]]
        return {route: _reply(client, route) for route in [*described, *ROUTES_OUTSIDE_OPENAPI]}


def _reply(client, route):
    method, path = route.split()
    reply = client.request(method, path, json=REQUEST if method == "POST" else None)
    kind = reply.headers["content-type"].partition(";")[0]
    found = {"reply": [f"status {reply.status_code}", kind]}
    if path == "/metrics":
        metrics = re.findall(r"^# TYPE (d3_\w+) (\w+)", reply.text, re.MULTILINE)
        found |= {name: [kind] for name, kind in metrics if not name.endswith("_created")}
    elif kind == "application/json" and reply.content and path != "/openapi.json":
        found |= {key: [] for key in _json_keys(reply.json())}
    return found


def _json_keys(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from _json_keys(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{prefix}.{key}"
            yield from _json_keys(item, f"{prefix}.{key}")


@contextmanager
def _server():
    command = [*D3, "serve", "--model", "sample", "--port", "0", "--json", "--api-key", "key"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url, key = json.loads(server.stdout.readline())["url"], {"Authorization": "Bearer key"}
            with httpx.Client(base_url=url, headers=key, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.kill()


def _default(value):
    return f"default {value!r}".removesuffix(".0")


def _those_true(traits):
    return [trait for trait, holds in traits.items() if holds]


PARTS = {"python": python, "commands": commands, "names": names, "routes": routes}
