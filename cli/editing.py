"""The commands that write a model. Each makes an edit from its arguments, and no more."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from typing import Any

from onnxgraft import model as api
from onnxgraft.cli.terminal import warn
from onnxgraft.model import Edit, EditError, Model, Problem
from onnxgraft.model.analysis.interface import raised_versions
from onnxgraft.model.analysis.structure import structural_problems
from onnxgraft.model.edits.parts.rename import by_pattern
from onnxgraft.model.graph.lookup import find_site, unknown
from onnxgraft.model.graph.words import counted

_SHOWN = 3  # errors


def save(arguments: Namespace) -> None:
    write(arguments, api.load(arguments.model), structural_problems)


def rename(arguments: Namespace) -> None:
    model, values, nodes = api.load(arguments.model), pairs(arguments.value), pairs(arguments.node)
    if arguments.pattern:
        index = find_site(model, arguments.scope).index
        names = {"inputs": index.inputs, "outputs": index.outputs, None: index.defined()}[arguments.only]
        if not (matched := by_pattern(names, *arguments.pattern)):
            raise EditError(f"The pattern {arguments.pattern[0]!r} changes no name.")
        values = matched | values
    if not values and not nodes:
        raise EditError("Nothing to rename. Give --value OLD NEW, --node OLD NEW or --pattern REGEX NEW.")
    model = api.Rename(values=values, nodes=nodes, scope=arguments.scope).apply(model)
    if arguments.dry_run:
        print(*(f"{old} -> {new}" for old, new in (*values.items(), *nodes.items())), sep="\n")
    else:
        # No rename can make an operator wrong, and checking those would take longer than all the rest.
        write(arguments, model, structural_problems)


def delete(arguments: Namespace) -> None:
    options = {
        "reconnect": arguments.reconnect,
        "with_weights": arguments.with_weights,
        "scope": arguments.scope,
    }
    apply(arguments, api.Delete(arguments.node, **options))


def repair(arguments: Namespace) -> None:
    model = api.load(arguments.model)
    problems = api.check(model) if arguments.scope is None else []
    write(arguments, api.Repair(scope=arguments.scope).apply(model))
    for problem in problems:
        if problem.is_repairable:
            print(f"repaired: {problem}")


def sort(arguments: Namespace) -> None:
    apply(arguments, api.Sort(last=arguments.last, scope=arguments.scope))


def expose(arguments: Namespace) -> None:
    names, types = pairs(vars(arguments)["as"]), pairs(arguments.type)
    if not (values := list(dict.fromkeys([*arguments.value, *names]))):
        raise EditError("Nothing to expose. Give --value NAME or --as VALUE NAME.")
    apply(arguments, api.Expose(values, names=names, types=types, scope=arguments.scope))


def outputs(arguments: Namespace) -> None:
    if not arguments.keep and not arguments.remove:
        raise EditError("Nothing to do. Give --keep NAME or --remove NAME.")
    model = api.load(arguments.model)
    present = find_site(model, arguments.scope).graph.output_names
    for name in arguments.remove:
        if name not in present:
            raise unknown("output", name, present)
    names = [name for name in arguments.keep or present if name not in arguments.remove]
    write(arguments, api.ArrangeOutputs(names, scope=arguments.scope).apply(model))


def extract(arguments: Namespace) -> None:
    cut = {"inputs": arguments.input, "outputs": arguments.output, "scope": arguments.scope}
    if arguments.as_function is None:
        apply(arguments, api.Extract(**cut, keep_state=arguments.keep_state, types=pairs(arguments.type)))
    else:  # the whole model stays, and with it all its state and types
        apply(arguments, api.ExtractFunction(arguments.as_function, **cut))


def inline(arguments: Namespace) -> None:
    scope = arguments.scope
    edits: list[Edit] = [api.InlineBranch(node, branch, scope=scope) for node, branch in arguments.branch]
    if arguments.function or arguments.call or not (edits or arguments.expand):
        edits.append(api.InlineFunctions(functions=arguments.function, calls=arguments.call, scope=scope))
    if arguments.expand:
        edits.append(api.InlineOperators(operators=arguments.expand))
    apply(arguments, *edits)


def insert(arguments: Namespace) -> None:
    wiring = {"feeds": pairs(arguments.feed), "replaces": pairs(arguments.replace)}
    apply(
        arguments,
        api.Insert(api.load(arguments.guest), **wiring, prefix=arguments.prefix, scope=arguments.scope),
    )


def pairs(given: list[list[str]]) -> dict[Any, str]:
    found: dict[str, str] = {}
    for key, value in given:
        if found.setdefault(key, value) != value:
            raise EditError(f"{key!r} is given twice, with {found[key]!r} and with {value!r}.")
    return found


def apply(arguments: Namespace, *edits: Edit, tell: Callable[[list[str]], None] = warn) -> Model:
    """Gives the saved model. `tell` gets the edits' notes."""
    model = opened = api.load(arguments.model)
    notes = []
    for edit in edits:
        before, model = model, edit.apply(model)
        notes += edit.notes(before, model)
    write(arguments, model)
    tell(notes)
    warn(raised_versions(opened, model))
    return model


def write(
    arguments: Namespace, model: Model, check: Callable[[Model], Iterable[Problem]] = api.check
) -> None:
    # Saving has its own words for side files.
    errors = [str(each) for each in check(model) if each.is_error and each.kind != "external-data"]
    warn(api.save(model, arguments.out, external_data=arguments.external_data))
    warn(errors[:_SHOWN])
    if len(errors) > _SHOWN:
        warn([f"The saved model has {counted(len(errors), 'error')}; `onnxgraft check` lists them."])
