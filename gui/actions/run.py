"""The Run menu: running, profiling, verifying and comparing. Their pages are imported on first use."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from onnxgraft.gui.actions.action import Action, ActionContext, MenuSpec, Run, always, if_selected, on_tab
from onnxgraft.gui.actions.selection_edits import has_values
from onnxgraft.gui.workspace.tab import Tab
from onnxgraft.model import Model

if TYPE_CHECKING:
    from onnxgraft.gui.panels.differences import DifferencesPage
    from onnxgraft.gui.run.profile_page import ProfilePage
    from onnxgraft.gui.run.run_page import RunPage
    from onnxgraft.gui.verify.page import VerifyPage


def with_plots(run: Callable[[Tab], object]) -> Run:
    return on_tab(lambda tab: tab.with_plots(lambda: run(tab)))


def run_page(tab: Tab) -> "RunPage":
    from onnxgraft.gui.run.run_page import RunPage

    return tab.page(RunPage)


def _profile_page(tab: Tab) -> "ProfilePage":
    from onnxgraft.gui.run.profile_page import ProfilePage

    return tab.page(ProfilePage)


def verify_page(tab: Tab) -> "VerifyPage":
    from onnxgraft.gui.verify.page import VerifyPage

    return tab.page(VerifyPage)


def _differences_page(tab: Tab) -> "DifferencesPage":
    from onnxgraft.gui.panels.differences import DifferencesPage

    return tab.page(DifferencesPage)


def _compare_with_opened(tab: Tab) -> None:
    from onnxgraft.gui.panels.reference import Reference

    _differences_page(tab).compare_with(Reference.as_opened(tab.document))


def _compare(tab: Tab, path: Path, model: Model) -> None:
    from onnxgraft.gui.panels.reference import Reference

    _differences_page(tab).compare_with(Reference(path.name, model))


def _compare_with_file(context: ActionContext) -> None:
    if tab := context.workspace.tab:
        context.files.choose_model(tab.document, partial(_compare, tab), "Compare with")


def _compare_with_tab(context: ActionContext) -> None:
    if tab := context.workspace.tab:
        others = [document for document in context.workspace.open_documents() if document is not tab.document]
        if others:
            _differences_page(tab).compare_with_tab(others)
        else:
            tab.document.warning.emit("No other tab is open. Open the model to compare with first.")


def _compare_side_by_side(tab: Tab) -> None:
    _differences_page(tab).side_by_side.toggle()


def _colour_by_numbers(tab: Tab) -> None:
    from onnxgraft.gui.panels.numbers import NumbersPage, ask_numbers_path

    if path := ask_numbers_path(tab.canvas, tab.document):
        tab.page(NumbersPage).load(path)


MENU = MenuSpec(
    "Run",
    [
        Action("run.run", "&Run", with_plots(lambda tab: run_page(tab).run()),
               keys="Ctrl+R", keywords="inference execute", button="Run"),
        Action("run.settings", "&Inputs and settings…", with_plots(lambda tab: run_page(tab).configure())),
    ],
    [
        Action("run.probe", "&Probe",
               with_plots(lambda tab: tab.document.with_selected(attrgetter("values"), run_page(tab).run)),
               when=if_selected(has_values), keys="P", keywords="activation", in_context_menu=always),
        Action("run.find_non_finite", "Find the first &NaN or Inf",
               with_plots(lambda tab: run_page(tab).find_non_finite())),
    ],
    [
        Action("run.profile", "Pro&file", with_plots(lambda tab: _profile_page(tab).profile()),
               keywords="benchmark latency"),
        Action("run.estimate", "&Estimate costs without running",
               with_plots(lambda tab: _profile_page(tab).profile(runs=False)), keywords="flops macs"),
        Action("run.colour_by_numbers", "&Colour by my own numbers…", on_tab(_colour_by_numbers),
               keywords="color csv json heatmap device profile import"),
    ],
    [
        Action("run.verify", "&Verify", with_plots(lambda tab: verify_page(tab).verify()),
               keys="V", button="Verify"),
        Action("run.verify_against_file", "Verify &against a file…",
               with_plots(lambda tab: verify_page(tab).reference_box.browse()), keys="Ctrl+Shift+V"),
        Action("run.verify_on_samples", "Verify on real &samples…",
               with_plots(lambda tab: verify_page(tab).choose_samples()),
               keywords="budget tolerance snr dataset"),
        Action("run.error_by_layer", "Error by &layer",
               with_plots(lambda tab: verify_page(tab).measure_layers()),
               keys="Shift+V", keywords="verify snr sensitivity quantization"),
    ],
    [
        Action("run.compare_with_opened", "Compare with the file as &opened", on_tab(_compare_with_opened),
               keys="Ctrl+Shift+D", keywords="diff"),
        Action("run.compare_with_file", "Compare with another &model…", _compare_with_file, keywords="diff"),
        Action("run.compare_with_tab", "Compare with an open &tab", _compare_with_tab, keywords="diff"),
        Action("run.side_by_side", "Compare side &by side, or stop", on_tab(_compare_side_by_side),
               keywords="diff split"),
    ],
)  # fmt: skip
