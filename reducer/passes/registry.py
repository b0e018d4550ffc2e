"""Lists the passes in the order in which they run. Those that gain most per test come first."""

from dataclasses import replace

from reducer.passes import (
    attributes,
    blocks,
    buffers,
    bypass,
    calls,
    constants,
    cut,
    loop_carried,
    loops,
    names,
    operands,
    regions,
    reproducer,
    signatures,
    sizes,
    symbols,
)
from reducer.passes.base import ProgramPass, Strategy, Tag

SUBSETS, HALVES, ONE_BY_ONE, DOUBLING = (
    Strategy.SUBSETS,
    Strategy.HALVES,
    Strategy.ONE_BY_ONE,
    Strategy.DOUBLING,
)
MAX_SMALL_PROGRAM_OPS = 400  # ops
_MINOR = Tag.REWRITE | Tag.MINOR
_CROP = Tag.REWRITE | Tag.CROP | Tag.LATE

# Cuts leave a subgraph of the user's program, so they cannot give the failure a new cause.
_CUTS = [
    ProgramPass("annotations", cut.drop_annotation_ops, ONE_BY_ONE, Tag.FAITHFUL),
    ProgramPass(
        "weights",
        constants.replace_large_weights_with_splats,
        ONE_BY_ONE,
        Tag.REWRITE | Tag.COMPILE_ONLY,
    ),
    ProgramPass("symbols", symbols.drop_symbols, HALVES, Tag.FAITHFUL),
    ProgramPass("reroot", symbols.promote_callees_to_entry_points, ONE_BY_ONE, Tag.COMPILE_ONLY),
    ProgramPass("cut", cut.cut_ops, HALVES, Tag.SLICE | Tag.FAITHFUL),
    ProgramPass("pipeline", reproducer.drop_pipeline_passes, HALVES),
    ProgramPass("results", signatures.drop_function_results, SUBSETS, Tag.FAITHFUL),
    ProgramPass("resources", constants.inline_small_resources, SUBSETS, Tag.FAITHFUL),
    ProgramPass("equal-constants", constants.merge_equal_value_source_ops, SUBSETS, Tag.FAITHFUL),
    ProgramPass("inline", calls.inline_calls, SUBSETS, Tag.FAITHFUL),
]
CUTS = [replace(row, tags=row.tags | Tag.CUT) for row in _CUTS]

SIMPLIFICATIONS = [
    ProgramPass("hoist", regions.hoist_bodies, DOUBLING, Tag.REWRITE),
    ProgramPass("cut-nested", cut.cut_nested_ops, SUBSETS, Tag.REWRITE),
    ProgramPass("attributes", attributes.drop_attributes, SUBSETS, _MINOR | Tag.INDEPENDENT),
    ProgramPass("locations", attributes.drop_all_locations, SUBSETS, Tag.CUT),
    ProgramPass(
        "details",
        attributes.drop_features_and_debug_info,
        SUBSETS,
        Tag.REWRITE | Tag.LATE,
        MAX_SMALL_PROGRAM_OPS,
    ),
    ProgramPass(
        "names",
        names.shorten_symbol_and_resource_names,
        SUBSETS,
        Tag.CUT | Tag.COMPILE_ONLY | Tag.MINOR,
    ),
    ProgramPass("pipeline-options", reproducer.drop_pass_options_and_nesting, ONE_BY_ONE),
    ProgramPass("modules", symbols.unwrap_modules, SUBSETS, Tag.COMPILE_ONLY),
    ProgramPass(
        "lift-constants", constants.convert_constants_to_arguments, SUBSETS, _MINOR | Tag.FAITHFUL
    ),
    ProgramPass("bypass", bypass.bypass_ops, HALVES, Tag.REWRITE),
    ProgramPass("carried", loop_carried.drop_carried_values, SUBSETS, Tag.REWRITE),
    ProgramPass("branches", blocks.fold_branches, DOUBLING, Tag.REWRITE),
    ProgramPass("blocks", blocks.merge_blocks, DOUBLING),
    ProgramPass("block-arguments", blocks.drop_block_arguments),
    ProgramPass("else", regions.clear_optional_regions),
    ProgramPass("arguments", signatures.drop_unused_arguments, SUBSETS, Tag.CUT | Tag.FAITHFUL),
    ProgramPass("cut-to-splats", cut.replace_ops_with_splats, HALVES, _MINOR | Tag.RARE),
    ProgramPass(
        "reuse", bypass.replace_with_earlier_values, ONE_BY_ONE, _MINOR, MAX_SMALL_PROGRAM_OPS
    ),
    ProgramPass(
        "captures", bypass.replace_captures_with_block_args, SUBSETS, _MINOR, MAX_SMALL_PROGRAM_OPS
    ),
    ProgramPass(
        "extract", bypass.bypass_producers_of_extracts, ONE_BY_ONE, _MINOR, MAX_SMALL_PROGRAM_OPS
    ),
    ProgramPass(
        "retype", bypass.fold_reshapes_into_producers, ONE_BY_ONE, _MINOR, MAX_SMALL_PROGRAM_OPS
    ),
    ProgramPass(
        "scalar-ops",
        regions.replace_loop_nests_with_tensor_ops,
        ONE_BY_ONE,
        _MINOR,
        MAX_SMALL_PROGRAM_OPS,
    ),
    ProgramPass(
        "operands",
        operands.drop_optional_operands_and_results,
        DOUBLING,
        _MINOR | Tag.FORM,
        MAX_SMALL_PROGRAM_OPS,
    ),
    ProgramPass(
        "lists", operands.drop_concat_and_list_items, DOUBLING, _MINOR, MAX_SMALL_PROGRAM_OPS
    ),
    ProgramPass("splats", constants.replace_constants_with_splats, SUBSETS, _MINOR),
    ProgramPass(
        "constants",
        constants.substitute_scalar_constants,
        ONE_BY_ONE,
        _MINOR,
        MAX_SMALL_PROGRAM_OPS,
    ),
]

# Few edits of shapes succeed on a whole model, but nearly all do once it is cut to a few ops.
SHAPES = [
    ProgramPass(
        "static-sizes",
        sizes.replace_dynamic_sizes,
        ONE_BY_ONE,
        _CROP | Tag.FORM,
        MAX_SMALL_PROGRAM_OPS,
    ),
    ProgramPass("unit-sizes", sizes.set_sizes_to_one, SUBSETS, _CROP, MAX_SMALL_PROGRAM_OPS),
    ProgramPass("sizes", sizes.shrink_sizes, ONE_BY_ONE, _CROP, MAX_SMALL_PROGRAM_OPS),
    ProgramPass("ranks", sizes.drop_unit_axes, ONE_BY_ONE, _CROP, MAX_SMALL_PROGRAM_OPS),
    ProgramPass(
        "axes", buffers.drop_memref_axes, ONE_BY_ONE, Tag.REWRITE | Tag.LATE, MAX_SMALL_PROGRAM_OPS
    ),
    ProgramPass("unit-loops", loops.drop_unit_loops, ONE_BY_ONE, _CROP, MAX_SMALL_PROGRAM_OPS),
    ProgramPass(
        "merge-arguments",
        signatures.merge_same_type_arguments,
        SUBSETS,
        Tag.REWRITE | Tag.LATE | Tag.COMPILE_ONLY,
        MAX_SMALL_PROGRAM_OPS,
    ),
]
