"""Dialogs with a row for each input make their widgets a page at a time, and lose nothing that was typed."""

from onnxgraft.gui.dialogs.row_pager import PAGE_ROWS, RowPager
from onnxgraft.gui.run.form import form_of

COUNT = PAGE_ROWS + 5
LAST_PAGE, LAST_INPUT = f"{PAGE_ROWS + 1} to {COUNT} of {COUNT}", f"i{COUNT - 1}"
INPUTS = ", ".join(f"float[n{number}] i{number}" for number in range(COUNT))
MANY_INPUTS = (
    f"g ({INPUTS}) => (float[m] y) {{ y = Concat<axis = 0>({', '.join(f'i{n}' for n in range(COUNT))}) }}"
)


def test_sizes_are_set_on_two_pages(user, written):
    user.open(written(MANY_INPUTS)).press("Ctrl+B")
    dialog = user.enter_dialog()
    cells = dialog.table.cells
    assert ("shapes", LAST_INPUT) not in cells
    user.type_into(cells["shapes", "i0"], "3")
    for pager in dialog.findChildren(RowPager):
        user.pick(pager, pager.itemText(1))
    assert not cells["shapes", "i0"].isVisible()
    user.type_into(cells["shapes", LAST_INPUT], "4")
    user.confirm()
    assert [str(user.graph.inputs[position].type) for position in (0, -1)] == ["float32[3]", "float32[4]"]


def test_the_values_for_a_run_stay_on_a_page_that_is_not_shown_again(user, written):
    user.open(written(MANY_INPUTS))
    first, *_, last = (info.id for info in user.graph.inputs)
    for input_id, text in ((last, "1, 2"), (first, "3")):
        user.choose("Inputs and settings")
        dialog = user.enter_dialog()
        if input_id not in dialog.entries:
            user.pick(dialog.findChild(RowPager), LAST_PAGE)
        user.type_into(dialog.entries[input_id], text)
        user.press("Return")
        user.activate()
    entries = form_of(user.document).entries
    assert (entries[first], entries[last]) == ("3", "1, 2")
