"""`command`: makes a typed public function from an options class and an implementation."""

import logging
import textwrap
from collections.abc import Callable, Mapping
from functools import update_wrapper
from inspect import Parameter, Signature, getdoc, signature
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, cast, overload

from candidate_data.commands import COMMANDS, STEPS, get_summary, load_options_type
from candidate_data.dataset import Dataset
from candidate_data.errors import InputError
from candidate_data.options import Options, StrPath
from candidate_data.settings import OptionsT, Pipeline, PipelineOptions, SourceOptions

Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT", covariant=True)
EstimateT = TypeVar("EstimateT", covariant=True)
LoadSaved = Callable[[Dataset, Mapping[str, Any]], Mapping[str, Any]]

log = logging.getLogger(__name__)


class PublicFunction(Protocol[Arguments, ResultT]):
    def __call__(
        self, dataset: Dataset | None = None, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> ResultT: ...


class FunctionWithDryRun(Protocol[Arguments, ResultT, EstimateT]):
    """A `PublicFunction` whose result type depends on `dry_run`."""

    @overload
    def __call__(
        self, dataset: Dataset | None = None, *, dry_run: Literal[True], **options: Any
    ) -> EstimateT: ...
    @overload
    def __call__(
        self, dataset: Dataset | None = None, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> ResultT: ...


def command(
    options_type: Callable[Arguments, OptionsT],
    *,
    table: str | None = None,
    load_saved: LoadSaved | None = None,
) -> Callable[[Callable[[Dataset, OptionsT], ResultT]], PublicFunction[Arguments, ResultT]]:
    """Turn `function(dataset, options)` into `function(dataset, *arguments, **options)`.

    Settings are resolved here, once. `table` is the pipeline table, by default the command's own.
    `load_saved(dataset, given)` returns the saved settings that apply beside the `given` ones.
    """
    declared = cast(type[Options], options_type)

    def decorate(function: Callable[[Dataset, Any], ResultT]) -> PublicFunction[Arguments, ResultT]:
        name = function.__name__.strip("_").replace("_", "-")
        table_name = table or name
        public_signature = _build_signature(declared, function)

        def call(*args: Any, **kwargs: Any) -> ResultT:
            bound = public_signature.bind_partial(*args).arguments
            if repeated := bound.keys() & kwargs.keys():
                raise TypeError(f"{function.__name__}() got {repeated.pop()!r} twice")
            declared.require_known(table_name, kwargs.keys() - {"dataset"})
            flags = {key: value for key, value in (bound | kwargs).items() if value is not None}
            dataset, pipeline = flags.pop("dataset", None) or Dataset(), Pipeline()
            if not isinstance(dataset, Dataset):
                raise InputError(f"dataset must be a Dataset(path), not {dataset!r}.")
            if issubclass(declared, PipelineOptions):
                is_step = isinstance(flags.get("pipeline"), Pipeline)
                pipeline = flags["pipeline"] = load_pipeline(flags.get("pipeline"))
                if isinstance(pipeline.tables.get(table_name), list) and not is_step:
                    log.warning(f"Only `run` executes [[{table_name}]] of {pipeline.path}.")
            given = pipeline.get_values(table_name) | flags
            saved = load_saved(dataset, given) if load_saved else None
            return function(dataset, pipeline.resolve(declared, table_name, flags, saved))

        public: Any = update_wrapper(call, function, ("__module__", "__name__", "__qualname__"))
        public.__signature__ = public_signature
        public.__annotations__ = {n: p.annotation for n, p in public_signature.parameters.items()}
        public.__annotations__["return"] = public_signature.return_annotation
        public.__doc__ = _build_docstring(name, declared, function)
        del public.__wrapped__
        return public

    return decorate


def declare_dry_run(
    result_type: type[ResultT], estimate_type: type[EstimateT]
) -> Callable[[PublicFunction[Arguments, Any]], FunctionWithDryRun[Arguments, ResultT, EstimateT]]:
    """For type checkers only, so that callers need not narrow the union of the two results."""
    return lambda function: cast(Any, function)


def load_pipeline(name: StrPath | Pipeline | None) -> Pipeline:
    """Read a pipeline, and refuse any misspelled table or key before the work starts."""
    if isinstance(name, Pipeline):
        return name
    pipeline = Pipeline.read(name)
    for table, values in pipeline.tables.items():
        if table != "sources" and not _has_table(table):
            tables = ", ".join(f"[{name}]" for name in (*filter(_has_table, COMMANDS), "sources"))
            raise InputError(
                f"{pipeline.path}: {table!r} is not a known table. Put settings under {tables}."
            )
        if isinstance(values, list) and table not in STEPS:
            raise InputError(
                f"{pipeline.path}: [[{table}]] is not a step to repeat. Write [{table}]."
            )
        options_type = SourceOptions if table == "sources" else load_options_type(table)
        for step in pipeline.list_steps(table):
            options_type.require_known(f"{pipeline.path}: {table}", step, in_pipeline=True)
    return pipeline


def _has_table(name: str) -> bool:
    """`run` executes the other tables, and `check-flickr` reads [crawl]."""
    if name not in COMMANDS or name in ("run", "check-flickr"):
        return False
    return issubclass(load_options_type(name), PipelineOptions)


def _build_signature(options_type: type[Options], function: Callable[..., Any]) -> Signature:
    positional, keyword = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
    parameters = [Parameter("dataset", positional, default=None, annotation=Dataset | None)]
    for item in options_type.list_declarations():
        kind = positional if item.usage.is_positional else keyword
        parameters.append(
            Parameter(item.name, kind, default=item.default, annotation=item.annotation)
        )
    if options_type.model_config["extra"] == "allow":
        parameters.append(Parameter("settings", Parameter.VAR_KEYWORD, annotation=Any))
    return signature(function).replace(parameters=parameters)


def _build_docstring(name: str, options_type: type[Options], function: Callable[..., Any]) -> str:
    lines = ["Args:", "    dataset: Default: `Dataset()`, which is manifests/default."]
    for item in options_type.list_declarations():
        text = f"{item.name}: {item.help}"
        lines += textwrap.wrap(
            text, 92, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
        )
    summary = get_summary(name) if name in COMMANDS else None
    return "\n\n".join(filter(None, [summary, getdoc(function), "\n".join(lines)]))
