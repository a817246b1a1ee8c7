"""The commands that write a model. Each makes an edit from its arguments, and no more."""

from argparse import Namespace
from typing import Any

from onnxgraft import model as api
from onnxgraft.cli.terminal import warn
from onnxgraft.model.graph.sites import root_sites
from onnxgraft.model.graph.words import listed


def save(arguments: Namespace) -> None:
    _write(arguments)


def rename(arguments: Namespace) -> None:
    if not arguments.value and not arguments.node:
        raise api.EditError("Nothing to rename. Give --value OLD NEW or --node OLD NEW.")
    _write(
        arguments,
        api.Rename(values=_pairs(arguments.value), nodes=_pairs(arguments.node), scope=arguments.scope),
    )


def delete(arguments: Namespace) -> None:
    _write(
        arguments,
        api.Delete(
            arguments.node,
            reconnect=arguments.reconnect,
            with_weights=arguments.with_weights,
            scope=arguments.scope,
        ),
    )


def _pairs(pairs: list[list[str]]) -> dict[Any, str]:
    names: dict[str, str] = {}
    for old, new in pairs:
        if names.setdefault(old, new) != new:
            raise api.EditError(f"Cannot give {old!r} two names, {names[old]!r} and {new!r}.")
    return names


def _write(arguments: Namespace, edit: api.Edit | None = None) -> None:
    model = api.load(arguments.model)
    if edit:
        model = edit.apply(model)
    warn(api.save(model, arguments.out, external_data=arguments.external_data))
    if edit and (missing := [name for site in root_sites(model) for name in site.index.free]):
        warn([f"Nothing produces {listed(missing)}, so the saved model cannot run."])
