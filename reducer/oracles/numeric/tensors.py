"""Reads and writes tensors as `iree-run-module` takes and gives them, and crops them to a type."""

import io
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from interestingness import UsageError
from interestingness.failures.numeric import Array, Tensor
from reducer.ir import literals, shapes
from reducer.ir.shapes import Shape

# A .npy file cannot hold these types, so their tensors are kept as float32.
NARROW = {name: type for name, type in literals.DTYPES.items() if name.startswith(("bf", "f8"))}
DTYPES = {**literals.DTYPES, **dict.fromkeys(NARROW, np.float32)}
RANDOM_DYNAMIC_SIZE = 4

# for an element type, the one that a module takes in its place
type TypeSubstitutions = Mapping[str, str]
type Focus = Mapping[tuple[int, int], int]  # (axis from the right, its size) -> index in focus


def parse_shape_and_element_type(type: str) -> tuple[Shape, str] | None:
    """Returns the shape and element type, if values of this type can be passed and read back."""
    shaped = shapes.parse_shaped_type(type)
    if shaped and shaped.kind not in ("tensor", shapes.VALUE_TENSOR):
        return None
    shape, element = (shaped.shape, shaped.element_type) if shaped else ((), type)
    return (shape, element) if element in DTYPES else None


def array_from_bytes(data: bytes, element: str) -> Array:
    return np.frombuffer(data, NARROW.get(element, DTYPES[element])).astype(DTYPES[element])


def cast_array_to_tensor(array: Array, element: str) -> Tensor:
    rounded = np.asarray(array).astype(NARROW.get(element, DTYPES[element]), copy=False)
    return Tensor(rounded.astype(DTYPES[element], copy=False), element)


def to_npy_bytes(tensor: Tensor) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.asarray(tensor.array, order="C"), allow_pickle=False)
    return buffer.getvalue()


def is_runtime_handle_type(type: str) -> bool:
    """Whether the type is a buffer or the like, whose `Tensor` holds only its `--input` text."""
    return type.startswith(("!hal.", "!util.", "!vm."))


def serialize_tensors(
    tensors: Sequence[Tensor], stem: str, type_substitutions: TypeSubstitutions
) -> dict[str, bytes]:
    """Returns the files for the tensors, such as `arg0.npy`, by name.

    A tensor that the runner takes in another type, or that .npy cannot hold, also gets a raw `.bin`
    file.
    """
    contents = {}
    for index, tensor in enumerate(tensors):
        contents[f"{stem}{index}.npy"] = to_npy_bytes(tensor)
        if element := _get_raw_file_element_type(tensor, type_substitutions):
            raw = tensor.array.astype(NARROW.get(element, DTYPES[element]))
            contents[_format_raw_file_name(f"{stem}{index}", tensor, element)] = raw.tobytes()
    return contents


def _get_raw_file_element_type(tensor: Tensor, type_substitutions: TypeSubstitutions) -> str | None:
    return type_substitutions.get(
        tensor.element_type, tensor.element_type if tensor.element_type in NARROW else None
    )


def _format_raw_file_name(stem: str, tensor: Tensor, element: str) -> str:
    return f"{stem}.bin" if element == tensor.element_type else f"{stem}.{element}.bin"


def format_input_flag_value(
    tensor: Tensor, type: str, stem: str, type_substitutions: TypeSubstitutions
) -> str:
    """Returns the value of `--input=` for a tensor that was written with `serialize_tensors`."""
    if is_runtime_handle_type(type):
        return tensor.element_type
    if not shapes.parse_shaped_type(type):
        return repr(tensor.array.item() + 0)
    if element := _get_raw_file_element_type(tensor, type_substitutions):
        sizes = "".join(f"{size}x" for size in tensor.array.shape)
        return f"{sizes}{element}=@{_format_raw_file_name(stem, tensor, element)}"
    return f"@{stem}.npy"


def get_output_file_name(type: str, stem: str) -> str:
    layout = parse_shape_and_element_type(type)
    return f"{stem}.bin" if layout and layout[1] in NARROW else f"{stem}.npy"


def to_result_tensor(array: Array, type: str, computed_as: str = "") -> Tensor:
    """Converts the runner's array to a result of this type, which the compiler may have changed."""
    element = require_shape_and_element_type(type, "a result")[1]
    expected_dtype = np.dtype(DTYPES[element])
    if array.dtype.kind == "i" and expected_dtype.kind == "u":  # IREE has only signless integers
        array = array.view(f"uint{8 * array.itemsize}")
    if array.dtype.kind == "f" and array.itemsize < expected_dtype.itemsize:
        computed_as = f"f{8 * array.itemsize}"
    return Tensor(array.astype(expected_dtype, copy=False), element, computed_as)


def tensor_from_printed_numbers(numbers: Tensor, type: str) -> Tensor | None:
    """Reads printed numbers as a value of this type. Returns None if their count does not fit."""
    layout = parse_shape_and_element_type(type)
    if layout is None or shapes.compute_element_count(layout[0]) != numbers.array.size:
        return None
    return cast_array_to_tensor(numbers.array.reshape([size or 0 for size in layout[0]]), layout[1])


def require_shape_and_element_type(type: str, role: str) -> tuple[Shape, str]:
    if layout := parse_shape_and_element_type(type):
        return layout
    raise UsageError(
        f"{role} has the type {type}, for which mreduce has no tensors. Use a script: "
        "mreduce FILE --test SCRIPT --keep-signature."
    )


def generate_random_tensors(
    types: Sequence[str], seed: int, value_range: tuple[float, float] | None = None
) -> list[Tensor]:
    """Makes random inputs of these types. Integers are 0 or 1, since they are often indices.

    Floats are standard normal. If they must lie in `value_range`, integers are 1.
    """
    generator = np.random.default_rng(seed)
    generated = []
    for index, type in enumerate(types):
        shape, element = require_shape_and_element_type(type, f"argument {index}")
        sizes = [RANDOM_DYNAMIC_SIZE if size is None else size for size in shape]
        array: Array
        if np.dtype(DTYPES[element]).kind not in "fc":
            array = generator.integers(1 if value_range else 0, 2, sizes)
        elif value_range:
            array = generator.uniform(*value_range, sizes)
        else:
            array = generator.standard_normal(sizes)
        generated.append(cast_array_to_tensor(array, element))
    return generated


def crop_to_type(tensor: Tensor, type: str, focus: Focus) -> Tensor | None:
    """Crops the tensor to this type, around the element in focus. Returns None if it cannot."""
    if is_runtime_handle_type(type):
        return tensor
    layout, full_shape = parse_shape_and_element_type(type), tensor.array.shape
    if layout is None or layout[1] != tensor.element_type:
        return None
    shape = layout[0]
    for axes in reversed(list(itertools.combinations(range(len(full_shape)), len(shape)))):
        size_by_axis = dict(zip(axes, shape, strict=True))
        if all((size or 0) <= full_shape[axis] for axis, size in size_by_axis.items()):
            windows = []
            for axis, full in enumerate(full_shape):
                size = size_by_axis.get(axis, 1)
                size = full if size is None else size
                start = max(
                    0, min(focus.get((len(full_shape) - axis, full), 0) - size // 2, full - size)
                )
                windows.append(slice(start, start + size))
            part = np.asarray(tensor.array[tuple(windows)])
            return Tensor(part.reshape([part.shape[axis] for axis in axes]), tensor.element_type)
    return None
