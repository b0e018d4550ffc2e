"""Answers questions about ops, types and attributes, by asking the dialects that they belong to."""

import functools
import re
from collections.abc import Callable
from typing import Any

from reducer import entry_points
from reducer.dialects.dialect import CheckerCrashedError, Dialect, IllFormed, Trait
from reducer.dialects.upstream import Core
from reducer.ir import MODULE, Op, Program, Value, shapes, syntax
from reducer.ir.nodes import SIGNATURES
from reducer.ir.references import INNER_SYMBOL

ENTRY_POINT_GROUP = "mreduce.dialects"
_CORE, _UNKNOWN = Core(), Dialect()
_STRUCTURAL = (*SIGNATURES, "sym_name", "operandSegmentSizes", "sym_visibility", INNER_SYMBOL)
_PARSER_DEFAULT = re.compile(r"#\w+\.\w+<none>")
_TARGET_FEATURE = re.compile(r'(?<=[",])[+-][a-z0-9][\w.-]*(?=[",])')
_DEBUG_ATTRIBUTE = re.compile(r"#llvm\.di_\w+<(?=\w+ = )")
# The functions of these dialects may hold ops of any dialect, so `arith.constant` is safe there.
_ARITH_HOST_DIALECTS = ("func", "util", "gpu", "tt", "builtin")
# This holds the first exception of each plug-in, until a job reports it.
plugin_errors: dict[str, str] = {}


class PluginError(Exception):
    pass


@functools.cache
def load_dialects() -> dict[str, Dialect]:
    """All dialects, by prefix. A plug-in's dialect replaces a built-in one of the same prefix."""
    entries = entry_points.list_entry_points(ENTRY_POINT_GROUP)
    if not any(entry.module.startswith("reducer.") for entry in entries):
        raise PluginError("mreduce's own dialects are not registered. Install it again with pip.")
    dialects: dict[str, Dialect] = {}
    for entry in sorted(
        entries, key=lambda dialect: (not dialect.module.startswith("reducer."), dialect.name)
    ):
        try:
            dialect = entry.load()()
            if not entry.module.startswith("reducer."):
                _wrap_plugin_with_error_handler(dialect, entry.name)
            dialects |= dict.fromkeys(dialect.prefixes or (f"{entry.name}.",), dialect)
        except Exception as error:
            raise PluginError(
                f"cannot load the dialect {entry.name!r} from {entry.value}: {error}. "
                "Repair or uninstall its package."
            ) from None
    return dialects


def _wrap_plugin_with_error_handler(plugin: Dialect, name: str) -> None:
    """Makes an exception in a plug-in's method mean "unknown", and notes it in `plugin_errors`."""

    def call_and_record_error(
        method: Callable[..., Any], is_about_needs: bool, *arguments: object
    ) -> Any:
        try:
            return method(*arguments)
        except IllFormed:
            raise
        except Exception as error:
            plugin_errors.setdefault(name, f"{method.__name__} raised {error!r}")
            if is_about_needs:
                return True  # In doubt, the operand or attribute stays.
            raise CheckerCrashedError(repr(error)) from None

    for member in ("infer", "check", "needs_constant", "needs_attribute"):
        method = getattr(plugin, member)
        setattr(
            plugin,
            member,
            functools.partial(call_and_record_error, method, member.startswith("needs")),
        )


@functools.cache
def get_dialect_by_prefix(name: str) -> Dialect:
    """The dialect of an op's, a type's or an attribute's name."""
    prefixes = [prefix for prefix in load_dialects() if name.lstrip("!").startswith(prefix)]
    return load_dialects()[max(prefixes, key=len)] if prefixes else _UNKNOWN


def get_label(op: Op) -> str:
    """The op's display name: `onnx.Conv` for the `torch.operator` that carries it."""
    return get_dialect_by_prefix(op.name).get_label(op)


@functools.cache
def _get_dialect_and_traits_by_label(name: str, label: str) -> tuple[Dialect, set[Trait]]:
    # A wrapped op is looked up under its wrapper's prefix, as its attributes are:
    # `torch.onnx.Conv`.
    dialect = get_dialect_by_prefix(name if label == name else f"{name.partition('.')[0]}.{label}")
    return dialect, dialect.get_traits(label)


@functools.cache
def _get_dialect_and_traits_by_name(name: str) -> tuple[Dialect, set[Trait]] | None:
    """The dialect and traits of an op name, or None if the dialect's ops may wrap others.

    This is the fast path of `get_dialect` and `get_traits`, which are called many times for every
    op.
    """
    return (
        _get_dialect_and_traits_by_label(name, name)
        if type(get_dialect_by_prefix(name)).get_label is Dialect.get_label
        else None
    )


def get_dialect(op: Op) -> Dialect:
    return (
        _get_dialect_and_traits_by_name(op.name)
        or _get_dialect_and_traits_by_label(op.name, get_label(op))
    )[0]


def get_traits(op: Op) -> set[Trait]:
    return (
        _get_dialect_and_traits_by_name(op.name)
        or _get_dialect_and_traits_by_label(op.name, get_label(op))
    )[1]


def is_constant(op: Op) -> bool:
    return not op.operands and len(op.results) == 1 and Trait.CONSTANT in get_traits(op)


def is_compute_op(op: Op) -> bool:
    """Whether the op computes something, unlike a module, symbol, terminator or value source."""
    return not (op.name == MODULE or op.symbol or op.is_terminator or is_value_source_op(op))


def is_value_source_op(op: Op) -> bool:
    """Whether the op is a value source op, which only supplies a value to other ops.

    Constants, lists and empty tensors are value source ops. They are kept while they have users,
    and removed with the last one.
    """
    return bool(op.results) and (Trait.SUPPORT in get_traits(op) or is_constant(op))


def find_ops_with_trait(trait: Trait, program: Program) -> list[Op]:
    """The ops that have a trait. This is fast if the program's op names already rule it out."""
    resolved_names = map(_get_dialect_and_traits_by_name, program.op_names)
    is_possible = any(resolved is None or trait in resolved[1] for resolved in resolved_names)
    return [op for op in program.ops if trait in get_traits(op)] if is_possible else []


@functools.lru_cache(maxsize=1)
def find_selector_ops(program: Program) -> list[Op]:
    return find_ops_with_trait(Trait.SELECTOR, program)


def get_value_attribute_name(op: Op) -> str | None:
    """The attribute that holds a constant's data."""
    return next((key for key in get_dialect(op).data_attributes if op.get(key)), None)


def get_data_attribute_names(op: Op) -> tuple[str | None, str]:
    """The attributes that may hold the elements of a constant or of a global."""
    return get_value_attribute_name(op), "initial_value"


def get_scalar_constant_text(constant: Op) -> str:
    """The value of a scalar constant as it is written, such as `1 : i32`, or else ""."""
    return constant.get("value") or ""


def get_constant_integer(value: Value) -> int | None:
    return get_dialect(value.op).get_constant_integer(value.op) if value.op else None


def is_compile_time_type(type: str) -> bool:
    return type[0] == "!" and get_dialect_by_prefix(type).is_compile_time_type(type)


def is_returnable_type(type: str) -> bool:
    return type[0] != "!" or get_dialect_by_prefix(type).is_returnable_type(type)


def needs_constant(user: Op, index: int) -> bool:
    """Whether an argument as operand `index` would make the op fail for a new reason."""
    return is_compile_time_type(user.operands[index].type) or get_dialect(user).needs_constant(
        user, index
    )


def must_stay_constant(value: Value, program: Program) -> bool:
    return is_compile_time_type(value.type) or any(
        needs_constant(*use) for use in program.iter_uses(value)
    )


def is_module(op: Op) -> bool:
    return op.name == MODULE or Trait.MODULE in get_traits(op)


def is_isolated_from_above(op: Op) -> bool:
    """Whether the op's regions must not use values from outside."""
    return op.is_function or is_module(op) or Trait.ISOLATED in get_traits(op)


def is_in_device_kernel(op: Op) -> bool:
    return any(
        Trait.KERNEL in get_traits(outer)
        or any(get_dialect_by_prefix(k).kernel_attribute == k for k in outer.attributes)
        for outer in (op, *op.iter_ancestors())
    )


def is_outside_hidden_body(op: Op) -> bool:
    return not (op.block and Trait.HIDDEN_BODY in get_traits(op.block.parent))


def is_optional_attribute(op: Op, key: str, value: str) -> bool:
    """False if the op needs it, or if the parser would put it back."""
    is_restored = key in get_dialect(op).required_properties or _PARSER_DEFAULT.fullmatch(value)
    if key in _STRUCTURAL or (key in op.properties and is_restored):
        return False
    return not any(
        dialect.needs_attribute(key, value)
        for dialect in (get_dialect_by_prefix(key), get_dialect(op))
    )


def is_opset_version_attribute(key: str) -> bool:
    """Whether the attribute gives the version of an op set, as ONNX's `opset_version` does."""
    return "opset" in key


def has_mixed_static_dynamic_operands(op: Op) -> bool:
    """Whether an attribute such as `static_sizes` dictates how many operands the op has."""
    return any("static_" in key for key in op.all_attributes)


def has_static_offsets(op: Op) -> bool:
    """Whether the op works on a slice of a tensor or a buffer."""
    return op.get("static_offsets") is not None


def may_require_ancestor(op: Op, parent: Op) -> bool:
    """Whether the op may mean nothing outside `parent`, although no verifier would say so.

    For example, a `stream.cmd.dispatch` must be in a `stream.cmd.execute`. This holds where both
    are of one dialect, and that dialect has no op checker.
    """
    op_dialect = get_dialect(op)
    is_related = op.dialect == parent.dialect or op_dialect is get_dialect(parent) is not _UNKNOWN
    return is_related and not op_dialect.authority and not op.is_terminator and not is_constant(op)


@functools.lru_cache(maxsize=1)  # Each edit of a program asks this.
def collect_debug_info_fields(program: Program) -> set[str]:
    """The fields of the program's LLVM debug info, such as `line = 3`."""
    texts = [
        text
        for op in program.find_ops_with_attribute_substring(".di_")
        for text in op.all_attributes.values()
    ]
    return {
        field for text in (*texts, *program.aliases.values()) for field in _parse_debug_fields(text)
    }


def needs_location(op: Op, program: Program) -> bool:
    """Whether the op holds LLVM debug info, as `llvm.intr.dbg.value` does.

    LLVM reads the scope of such an op from its location, and refuses one that has none.
    """
    texts = (program.aliases.get(text, text) for text in op.all_attributes.values())
    return op.dialect == "llvm" and not op.symbol and any(".di_" in text for text in texts)


def has_op_that_needs_location(program: Program) -> bool:
    has_llvm_ops = any(name.startswith("llvm.") for name in program.op_names)
    return has_llvm_ops and any(needs_location(op, program) for op in program.ops)


def parse_features_and_debug_fields(text: str) -> list[str]:
    """The target features (`+avx2`) and debug info fields (`line = 3`) in an attribute's text."""
    features = _TARGET_FEATURE.findall(text) if "features" in text else []
    return features + _parse_debug_fields(text)


def _parse_debug_fields(text: str) -> list[str]:
    fields = []
    for match in _DEBUG_ATTRIBUTE.finditer(text) if ".di_" in text else ():
        opening = match.end() - 1
        fields += syntax.split_bracketed_list(
            text[opening : syntax.find_bracket_end(text, opening)]
        )
    return fields


def get_indexing_maps(op: Op, or_memoized: bool = False) -> list[str]:
    """The op's indexing maps, one for each operand. A named linalg op may only memoize them."""
    memoized = op.get("linalg.memoized_indexing_maps") if or_memoized else None
    return syntax.split_bracketed_list(op.get("indexing_maps") or memoized or "[]")


def set_indexing_maps(op: Op, maps: list[str]) -> None:
    op.set("indexing_maps", f"[{', '.join(maps)}]")


def get_iterator_types(op: Op) -> list[str]:
    """The op's iterator types, one for each loop."""
    return syntax.split_bracketed_list(op.get("iterator_types") or "[]")


def set_iterator_types(op: Op, types: list[str]) -> None:
    op.set("iterator_types", f"[{', '.join(types)}]")


def is_parallel_loop_nest(op: Op) -> bool:
    """Whether the op is a loop nest, such as `linalg.generic`, that has no reduction loop."""
    return Trait.LOOP_NEST in get_traits(op) and not any(
        "reduction" in iterator_type for iterator_type in get_iterator_types(op)
    )


def is_public_symbol(symbol: Op) -> bool:
    return symbol.get("sym_visibility") in (None, '"public"')


def create_constant(type: str, value: str, user: Op) -> Op | None:
    """Makes a constant of `type` with `value` in each element, in a dialect that suits `user`.

    For example, it is an `llvm.mlir.constant` in an `llvm.func`.
    """
    function = next((op for op in user.iter_ancestors() if op.is_function), user)
    dialects = (
        get_dialect_by_prefix(type) if type[0] == "!" else get_dialect(user),
        get_dialect(function),
    )
    for dialect in dialects:
        if dialect is not _CORE and (constant := dialect.create_constant(type, value)):
            return constant
    if function.dialect in _ARITH_HOST_DIALECTS or _CORE in dialects:
        return _CORE.create_constant(type, value)
    peers = (op for op in function.walk() if is_constant(op) and op.results[0].type == type)
    peer = next(peers, None)  # For an unknown dialect, copy one of the user's own constants.
    return peer and Op(peer.name, (), [type], peer.all_attributes)


def create_placeholder_constant(type: str, user: Op) -> Op | None:
    """Makes a filler: an op without operands whose result replaces a removed value for `user`.

    It is usually a constant of ones. A device kernel gets none for a tensor or a buffer: a real
    kernel loads those, and codegen fails on a constant there in ways of its own.
    """
    shaped = shapes.parse_shaped_type(type)
    if shaped and shaped.kind != "vector" and is_in_device_kernel(user):
        return None
    literal = get_literal_for_one(shaped.element_type if shaped else type)
    return create_constant(type, literal, user) if literal else None


def get_literal_for_one(element: str) -> str | None:
    """The literal for 1 in an element type. A 0 would be unsafe as a divisor, a step or a size."""
    if shapes.is_float(element):
        return "1.000000e+00"
    if element.startswith("complex<"):
        return "(1.0, 0.0)" if "f" in element else "(1, 0)"
    if element == "i1":
        return "true"
    return "1" if shapes.is_integer(element) else None
