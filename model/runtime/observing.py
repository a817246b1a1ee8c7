"""Types from onnxruntime, for values that inference cannot reach. This runs in the child."""

from typing import Any

# For the dimensions that are not fixed. Convolutions want large inputs, and position tables small ones.
_SIZES = (4, 64, 512, 1)
_MAX_ELEMENTS = 50_000_000


def observe(path: str) -> dict[str, tuple[str, int | None]]:
    """Each output's type in onnxruntime's words, and its rank if the model runs on made-up inputs."""
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    outputs = session.get_outputs()
    values: list[Any] = [None] * len(outputs)
    for size in _SIZES:
        try:
            values = session.run(
                None, {each.name: _made_up(each.type, each.shape, size) for each in session.get_inputs()}
            )
            break
        except Exception:  # these sizes do not suit it; onnxruntime's errors share no base class
            continue
    return {
        each.name: (each.type, value.ndim if isinstance(value, np.ndarray) else len(each.shape or ()) or None)
        for each, value in zip(outputs, values, strict=True)
    }


def _made_up(type_: str, shape: list[int | str | None], size: int) -> Any:
    import numpy as np
    import onnx

    if not type_.startswith("tensor("):
        return [] if type_.startswith("seq(") else None
    dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(type_[7:-1].upper()))
    dims = [dim if isinstance(dim, int) and dim >= 0 else size if at else 1 for at, dim in enumerate(shape)]
    if np.prod(dims, dtype=float) > _MAX_ELEMENTS:
        raise MemoryError
    return np.full(dims, "a" if dtype.kind == "O" else 1, dtype)
