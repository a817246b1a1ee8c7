"""The benchmark's sweep leaves out no command."""

from benchmarks.command_lines import COMMAND_LINES

from onnxgraft.cli.parser import command_parsers


def test_every_command_that_takes_a_model_is_in_the_sweep():
    swept = {line.split()[0] for line in COMMAND_LINES}
    assert command_parsers().keys() - swept == {"rules", "targets"}
