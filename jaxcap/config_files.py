"""Reads settings from YAML and `key=value` overrides.

YAML scalars are kept as text and converted by the setting's declared type, so `1e-3` is a number
and `007` is a name wherever that is what the setting takes.
"""

import difflib
import functools
import types
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from jaxcap import models
from jaxcap.config import Config, Settings
from jaxcap.errors import UserError, listing

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_NULLS = (None, "null", "None", "~", "")
Tree = dict[str, Any]


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> Config:
    """`name` is a file, or a shipped config such as `quickstart` or `msvd/dfs_cm`."""
    return config_from_tree(override(_read(_locate(str(name), Path()), ()), overrides))


def override(tree: Tree, overrides: Sequence[str]) -> Tree:
    return functools.reduce(_merge, map(_parse_override, overrides), tree)


def config_from_tree(tree: Tree) -> Config:
    """Checks every key and value, and fills in the defaults, the model's included."""
    model, streams, data = (tree.get(key) for key in ("model", "streams", "data"))
    if not isinstance(model, dict) or not isinstance(model.get("name"), str):
        raise UserError(f"model.name is missing. Choose from {listing(models.names())}.")
    if isinstance(data, dict) and isinstance(data.get("features"), str):
        tree = tree | {"data": data | {"features": _only_stream(streams, data["features"])}}
    schema = models.find(model["name"]).Config
    known = [*_keys(Config, tree, ""), *_keys(schema, {}, "model.")]
    own = _convert({k: v for k, v in model.items() if k != "name"}, schema, "model", known)
    own = own.resolved() if hasattr(own, "resolved") else own
    config = _convert(tree | {"model": {}}, Config, "", known)
    if not config.streams:
        raise UserError("streams is empty: a model needs at least one stream of features.")
    if unknown := set(config.data.features) - set(config.streams):
        raise UserError(
            f"data.features names {listing(unknown)}. The streams are {listing(config.streams)}."
        )
    return msgspec.structs.replace(config, model={"name": model["name"], **as_tree(own)})


def as_tree(settings: Settings) -> Tree:
    """Plain dictionaries and lists, as JSON would give them back."""
    return msgspec.json.decode(msgspec.json.encode(settings))


def flatten(tree: Tree, prefix: str = "") -> Tree:
    """The same values under dotted keys."""
    flat: Tree = {}
    for key, value in tree.items():
        nested = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def _locate(name: str, folder: Path) -> Path:
    shipped = SHIPPED / (name.removeprefix("configs/").removesuffix(".yaml") + ".yaml")
    for path in (folder / Path(name).expanduser(), shipped):
        if path.is_file():
            return path
    names = sorted(
        p.relative_to(SHIPPED).with_suffix("").as_posix() for p in SHIPPED.rglob("*.yaml")
    )
    raise UserError(f"there is no config {name!r}. The shipped ones are {listing(names, 99)}.")


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
        return super().construct_mapping(node, deep)


def _read(path: Path, children: tuple[Path, ...]) -> Tree:
    if path.resolve() in children:
        raise UserError(f"{path} is its own base.")
    try:
        with path.open("rb") as file:
            tree = yaml.load(file, _TextLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid UTF-8 YAML: {error}") from error
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold `key: value` lines.")
    if "base" not in tree:
        return tree
    base = _locate(str(tree.pop("base")), path.parent)
    return _merge(_read(base, (*children, path.resolve())), tree)


def _merge(base: Tree, changes: Tree) -> Tree:
    merged = dict(base)
    for key, new in changes.items():
        old: Any = base.get(key)
        if isinstance(old, dict) and new == "":  # a heading with nothing under it
            continue
        both = isinstance(old, dict) and isinstance(new, dict)
        if both and key == "model" and new.get("name", old.get("name")) != old.get("name"):
            both = False  # one model's settings mean nothing to another
        merged[key] = _merge(old, new) if both else new
    return merged


def _parse_override(override: str) -> Tree:
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise UserError(
            f"{override!r} is not `key=value`. Write several values as one list: key=[a,b]."
        )
    value: Any = text
    if text[:1] + text[-1:] in ("[]", "{}"):
        try:
            value = yaml.load(text, _TextLoader)
        except yaml.YAMLError as error:
            raise UserError(f"{key}: {text} is not a valid list: {error}") from error
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def _only_stream(streams: Any, path: str) -> Tree:
    if path in _NULLS:
        return {}
    names = [k for k, v in streams.items() if v not in _NULLS] if isinstance(streams, dict) else []
    if len(names) != 1:
        raise UserError(
            f"say which stream data.features is for, as data.features.STREAM={path}. "
            f"The streams are {listing(names)}."
        )
    return {names[0]: path}


def _is_group(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Settings)


def _keys(kind: Any, tree: Any, prefix: str) -> Iterator[str]:
    tree = tree if isinstance(tree, dict) else {}
    if _is_group(kind):
        for field in msgspec.structs.fields(kind):
            yield prefix + field.name
            yield from _keys(field.type, tree.get(field.name), f"{prefix}{field.name}.")
    elif typing.get_origin(kind) is dict:
        for name in tree:
            yield from _keys(typing.get_args(kind)[1], {}, f"{prefix}{name}.")


def _convert(value: Any, kind: Any, key: str, known: list[str]) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if _is_group(kind):
        return _convert_group({} if value == "" else value, kind, key, known)
    if origin in (types.UnionType, typing.Union) and type(None) in arguments and value in _NULLS:
        return None
    if origin is tuple and not isinstance(value, list | tuple | dict):
        value = [] if value in _NULLS else [value]
    if origin is dict and value in _NULLS:
        value = {}
    if origin is dict and isinstance(value, dict):
        return {
            _convert(name, arguments[0], key, known): _convert(
                v, arguments[1], f"{key}.{name}", known
            )
            for name, v in value.items()
            if v not in _NULLS
        }
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        reason = str(error)
        if origin is typing.Literal:
            reason = f"Choose from {listing(arguments)}"
        raise UserError(f"{key} cannot be {value!r}. {reason}.") from error


def _convert_group(value: Any, kind: type[Settings], key: str, known: list[str]) -> Settings:
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    if not isinstance(value, dict):
        raise UserError(f"{key} is a group of settings, such as {key}.{next(iter(fields))}.")
    converted = {}
    for name, item in value.items():
        full = f"{key}.{name}".lstrip(".")
        if name not in fields:
            raise UserError(_unknown(next(iter(flatten({full: item})), full), known))
        default = fields[name].default
        if isinstance(default, Settings) and isinstance(item, dict):
            item = as_tree(default) | item
        converted[name] = _convert(item, fields[name].type, full, known)
    try:
        return kind(**converted)
    except (TypeError, ValueError) as error:
        raise UserError(f"{key or 'config'}: {error}.") from error


def _unknown(key: str, known: list[str]) -> str:
    same_name = [k for k in known if k.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = difflib.get_close_matches(key, same_name or known, n=1, cutoff=0)
    return f"there is no setting {key}. Did you mean {nearest[0]}?"
