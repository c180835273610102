"""The second stage of a fit: all that must be known before the bins are allocated.

Memory is planned twice. The first plan follows from the shapes alone, refuses a hopeless fit at once, and
bounds the passes that find the cuts. The second takes in what those passes found, such as columns with many
levels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tallyboost.backends.protocol import Backend
from tallyboost.data.binning.binner import BinnedTable
from tallyboost.data.binning.inference import SchemaInference
from tallyboost.data.encoding import target_means
from tallyboost.data.encoding.masking import LevelMask
from tallyboost.data.examples import Examples
from tallyboost.data.text.documents import Documents
from tallyboost.data.text.prose import ProseColumns
from tallyboost.model.schema import Schema
from tallyboost.params import Parameters
from tallyboost.training.automatic.recipe import Recipe
from tallyboost.training.automatic.shapes import with_recipe, without_recipe
from tallyboost.training.evaluation.evaluator import check_defined
from tallyboost.training.holdout import Folds
from tallyboost.training.leaks import find_leaks
from tallyboost.training.memory.budget import Budget
from tallyboost.training.memory.planner import choose_budget
from tallyboost.training.memory.shapes import allows_sparse_bins, shapes_of
from tallyboost.training.memory.spec import FitSpec
from tallyboost.training.problem import Problem
from tallyboost.training.resume import warm_start
from tallyboost.training.resume.warm_start import Residuals
from tallyboost.training.targets import Targets
from tallyboost.training.text import EncodedText, count_text_features, encode_text, text_scratch
from tallyboost.training.tree.features import Features, constrained_columns
from tallyboost.utils import paging, phases, sizes
from tallyboost.utils.caching import Cache, uncached


@dataclass(frozen=True)
class Plan:
    """How a problem will be binned and trained."""

    problem: Problem
    """The problem, with copies of rows made into groups, and the initial model moved onto this fit's bins."""
    schema: Schema
    """The columns' cuts and levels. Target means are still to come."""
    targets: Targets
    eval_targets: Mapping[str, Targets]
    target_digest: str
    masks: Mapping[int, LevelMask]
    """The columns whose levels are hidden from some rows."""
    residuals: Residuals | None
    """The residuals that take the targets' place in a warm start's target means."""
    memory: Budget
    has_copies: bool = False
    """True if the training set's groups are copies of rows, and not the user's."""
    folds: Folds | None = None
    """The rows that a recipe's boosters hold out, once `choose_recipe` has drawn them."""
    is_probe: bool = False
    texts: Sequence[EncodedText] = ()


def memory_limit(backend: Backend, params: Parameters) -> int | None:
    """Return the bytes that a fit may take: `memory_limit`, or else what is free, if that is known."""
    return sizes.parse(params.memory_limit) or backend.free_bytes()


def make_plan(backend: Backend, problem: Problem, limit: int | None, cache: Cache = uncached) -> Plan:
    """Read the targets, find the cuts and any leaks, and choose a schedule. All workers take part."""
    params, sets, checkpoint = problem.params, problem.sets, problem.checkpoint
    memory = _check_disk(_memory_by_shape(backend, problem, limit), cache)
    schedule = memory.schedule
    with (
        backend.scheduled(schedule.n_threads, schedule.page_bytes) as backend,
        backend.preparing_to_train(memory.total),
    ):
        targets, eval_targets = _read_targets(backend, problem)
        digest = warm_start.checksum(targets.y[:, 0], sets.train.shard)
        sets.release(backend, memory.total)
        copies, masks, documents = None, dict[int, LevelMask](), dict[int, Documents]()
        if not (schema := checkpoint and checkpoint.old_schema(sets, problem.initial_model)):
            learned, text_bytes = _infer_schema(backend, problem, memory, cache)
            memory = memory.having_spent(text_bytes)
            problem, schema = _with_schema(problem, learned, digest)
            documents = _read_documents(backend, sets.train, schema, memory, cache)
            copies, masks = find_leaks(backend, problem, targets, schema, documents, memory, cache)
        if copies is not None:
            problem = replace(problem, sets=sets.with_copies(params, copies))
            if sets.held_out is not None:  # other rows are held out now
                del targets, eval_targets
                targets, eval_targets = _read_targets(backend, problem)
    Features(schema, params)  # checks the constraints
    residuals = Residuals.of(problem.initial_model, targets)
    plan = Plan(problem, schema, targets, eval_targets, digest, masks, residuals, memory, copies is not None)
    memory = _check_disk(_revised_memory(backend, plan, documents, limit), cache)
    return replace(
        plan, memory=memory, texts=encode_text(backend, problem, targets, schema, documents, cache)
    )


def replanned(plan: Plan, recipe: Recipe | None) -> Plan:
    """Return the plan of a recipe, or of a plain booster, which is no larger than this plan allows for."""
    problem, memory = (
        plan.problem.following(recipe) if recipe else plan.problem,
        plan.memory,
    )
    spec = replace(memory.spec, evals={name: memory.spec.evals[name] for name in problem.sets.evals})
    spec = replace(with_recipe(spec, recipe) if recipe else without_recipe(spec), params=problem.params)
    budget = choose_budget(spec, memory.report.limit, problem.sets.train.shard.comm)
    report = max(memory.report, budget.report, key=lambda own: own.total)  # a faster schedule may fit now
    return replace(plan, problem=problem, memory=_check_disk(replace(budget, report=report), uncached))


def _memory_by_shape(backend: Backend, problem: Problem, limit: int | None) -> Budget:
    params, train = problem.params, problem.sets.train
    resources = backend.device, backend.threads.size, train.shard.comm.size
    n_columns, shapes = train.layout[1], shapes_of(problem.sets, params, problem.loss, backend)
    spec = FitSpec(params, problem.loss, problem.metrics, *resources, n_columns, problem.n_targets, *shapes)
    return choose_budget(
        with_recipe(spec, problem.recipe) if problem.recipe else spec, limit, train.shard.comm
    )


def _check_disk(memory: Budget, cache: Cache) -> Budget:
    """Check that paged bins will fit on disk: once for each cache, as another fit may have written them."""
    if n_bytes := memory.disk_bytes:
        cache(("disk", n_bytes), partial(paging.check_room, n_bytes))
    return memory


def _read_targets(backend: Backend, problem: Problem) -> tuple[Targets, dict[str, Targets]]:
    """Return the training set's targets, and each eval set's."""
    sets, loss, initial = problem.sets, problem.loss, problem.initial_model
    targets = Targets(sets.train, loss, backend.threads, initial.base_score.copy() if initial else None)
    targets.survey()
    evals = {name: Targets(e, loss, backend.threads, targets.base_score) for name, e in sets.evals.items()}
    for name, eval_targets in evals.items():
        check_defined(problem.metrics, eval_targets, name)
    return targets, evals


@phases.timed("ingest", "cuts")
def _infer_schema(backend: Backend, problem: Problem, memory: Budget, cache: Cache) -> tuple[Schema, int]:
    """Return the schema, and the host memory that reading its free text takes."""
    params, examples, scratch = problem.params, problem.sets.for_cuts, memory.schema_scratch
    if isinstance(table := examples.table, BinnedTable):
        return table.schema, 0
    weights = examples.weights()
    listed, ordered = params.categorical_features, constrained_columns(examples.layout, params)
    if problem.initial_model:
        listed, ordered = warm_start.categories(problem.initial_model, listed, ordered)
    before, max_bin = problem.initial_model.schema if problem.initial_model else None, params.max_bin
    inputs = max_bin, listed, params.text_features, ordered, before, weights.values, weights.max_repeats
    if memory.spec.is_sparse and allows_sparse_bins(params, before):
        return cache(inputs, partial(examples.sparse_schema, weights, max_bin, backend, scratch)), 0
    prose = ProseColumns(examples.layout, params.text_features, before, memory.spare_for_text)
    inference = SchemaInference(
        table, weights, max_bin, listed, backend, scratch, ordered, False, before, prose
    )
    return cache(inputs, lambda: (examples.with_notations(inference.run()), prose.n_bytes))


@phases.timed("ingest", "text")
def _read_documents(
    backend: Backend, examples: Examples, schema: Schema, memory: Budget, cache: Cache
) -> dict[int, Documents]:
    read = partial(examples.documents, schema, backend, memory.schema_scratch)
    return cache(("documents", schema.vocabularies), read) if schema.vocabularies else {}


def _with_schema(problem: Problem, learned: Schema, target_digest: str) -> tuple[Problem, Schema]:
    """Move a warm start's model onto the learned bins, and check that every set can be given those."""
    if initial := problem.initial_model:
        initial = warm_start.continued(initial, learned, problem.sets, problem.params, target_digest)
        return replace(problem, initial_model=initial), initial.schema
    for examples in problem.sets.evals.values():
        examples.check_bins(learned)
    return problem, learned


def _revised_memory(
    backend: Backend, plan: Plan, documents: Mapping[int, Documents], limit: int | None
) -> Budget:
    """Plan again, if the data holds anything that its shape could not tell."""
    spec, schema, targets, train = plan.memory.spec, plan.schema, plan.targets, plan.problem.sets.train
    n_statistics = targets.n_classes or spec.n_targets
    n_text_features = count_text_features(schema, n_statistics)
    n_encodings = target_means.count_encodings(schema, n_statistics) + n_text_features
    has_unusual_targets = (
        targets.has_missing_y or (targets.coverage < 1).any() or targets.traits.has_long_tail
    )
    shape, evals = shapes_of(plan.problem.sets, spec.params, spec.loss, backend, schema)
    vector_bytes = shape.vector_bytes + shape.n_rows * n_text_features
    shape = replace(shape, has_weights=targets.weights.values is not None, vector_bytes=vector_bytes)
    if plan.masks:
        shape = shape.made()
    is_reshaped = any(train.shard.comm.all_gather((shape, evals) != (spec.train, spec.evals)))
    recipe = plan.problem.recipe
    is_sparse = shape.n_nonzeros is not None
    if not (
        n_encodings
        or schema.encodings
        or has_unusual_targets
        or is_reshaped
        or recipe
        or is_sparse
        or documents
    ):
        return plan.memory
    n_held = len(train.binned.codes_for(schema)) if train.binned and not shape.copies_file else 0
    n_rows = (train.shard.n_rows, train.shard.total_rows)
    has_timed_groups = spec.params.time_ordered and train.info.groups is not None
    n_codes = [len(schema.columns[position].levels) + 1 for position in schema.many_level_columns]
    encoding_scratch = target_means.min_scratch(n_codes, *n_rows, n_statistics, has_timed_groups)
    residual_bytes = plan.residuals.n_bytes if plan.residuals and n_encodings else 0
    revised = replace(
        spec,
        train=shape,
        evals=evals,
        has_missing_y=targets.has_missing_y,
        isolates_outliers=targets.traits.has_long_tail,
        coverage=targets.coverage,
        n_coded=len(schema.many_level_columns) - n_held,
        n_encodings=n_encodings,
        n_old_encodings=len(schema.encodings),
        n_column_bins=sum(len(column.cuts) + 2 for column in schema.columns) if is_sparse else 0,
        encoding_scratch=encoding_scratch + residual_bytes,
    )
    revised = with_recipe(revised, recipe, schema) if recipe else revised
    memory = plan.memory.having_spent(text_scratch(schema, documents) + vector_bytes if documents else 0)
    return choose_budget(revised, limit, train.shard.comm, memory.spent_on_schema)
