"""Option declarations. Each gives a Python keyword, a pipeline key, a flag and their help."""

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    Literal,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
    get_origin,
)

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, ValidationError
from pydantic.fields import FieldInfo

from candidate_data.errors import InputError

Accepted = TypeVar("Accepted")
Stored = TypeVar("Stored")
StrPath = str | os.PathLike[str]
REQUIRED = ...  # In Python it can still be omitted, because the pipeline file may give it.


@dataclass(frozen=True)
class AcceptedType:
    annotation: Any


class Converted(Generic[Accepted, Stored]):
    """The type of an option that callers give as `Accepted`, and commands read as `Stored`."""

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: object = None) -> Stored: ...
        def __set__(self, instance: object, value: Accepted) -> None: ...

    else:

        def __class_getitem__(cls, types):
            return Annotated[types[1], AcceptedType(types[0])]


def to_strings(value: Any) -> list[str]:
    """One value, several or None, as a list."""
    if value is None:
        return []
    values = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    return [os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in values]


_FROM_PATH = BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)
LOWERCASE = BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)
FilePath = Converted[StrPath, Path]
OptionalPath = Converted[StrPath | None, Path | None]
# A name or a path, such as a SOURCE. A `Dataset` is a path too.
Name = Annotated[Converted[StrPath, str], _FROM_PATH]
OptionalName = Annotated[Converted[StrPath | None, str | None], _FROM_PATH]
Strings = Annotated[
    Converted[StrPath | Iterable[StrPath] | None, tuple[str, ...]], BeforeValidator(to_strings)
]


@dataclass(frozen=True)
class Usage:
    """How an option is given. `flags` replaces the flag that follows from its name."""

    metavar: str | None = None
    flags: tuple[str, ...] = ()
    is_positional: bool = False
    is_repeatable: bool = False
    is_in_cli: bool = True
    is_in_pipeline: bool = True


def option(
    default: Any, help: str, metavar: str | None = None, *flags: str, **keywords: Any
) -> Any:
    """Declare an option. `keywords` are the fields of `Usage`, and pydantic's constraints."""
    usage = {name: keywords.pop(name) for name in Usage.__annotations__ if name in keywords}
    field: Any = Field(default, description=help, **keywords)
    field.metadata.append(Usage(metavar, flags, **usage))
    return field


def argument(
    help: str, metavar: str, *flags: str, default: Any, kw_only: Literal[False], **keywords: Any
) -> Any:
    """Declare a positional option, which `flags` can give too.

    Type checkers read `default` and `kw_only` from the call.
    """
    return option(default, help, metavar, *flags, is_positional=True, **keywords)


def callback(help: str) -> Any:
    """Declare an option that only Python callers can give."""
    return option(None, help, is_in_cli=False, is_in_pipeline=False, exclude=True)


@dataclass(frozen=True)
class Declaration:
    """One option, as the CLI, the signature and the reference present it."""

    name: str
    field: FieldInfo

    @property
    def usage(self) -> Usage:
        return next((item for item in self.field.metadata if isinstance(item, Usage)), Usage())

    @property
    def annotation(self) -> Any:
        accepted = (m.annotation for m in self.field.metadata if isinstance(m, AcceptedType))
        return next(accepted, self.field.annotation)

    @property
    def default(self) -> Any:
        return REQUIRED if self.field.is_required() else self.field.default

    @property
    def is_switch(self) -> bool:
        return self.field.annotation in (bool, bool | None)

    @property
    def is_repeatable(self) -> bool:
        return self.usage.is_repeatable or get_origin(self.field.annotation) is tuple

    @property
    def flags(self) -> tuple[str, ...]:
        name = self.name.replace("_", "-")
        return self.usage.flags or (f"--{name}/--no-{name}" if self.is_switch else f"--{name}",)

    @property
    def metavar(self) -> str:
        """The declared one, else the choices of a `Literal`, else N or X for a number."""
        types = (self.field.annotation, *get_args(self.field.annotation))
        choices = [choice for t in types if get_origin(t) is Literal for choice in get_args(t)]
        by_type = "N" if int in types else "X" if float in types else "TEXT"
        return self.usage.metavar or "|".join(choices) or by_type

    @property
    def help(self) -> str:
        text = self.field.description or ""
        if self.field.is_required():
            return f"{text} Required."
        if get_origin(self.field.annotation) is tuple and not self.default:
            return f"{text} May be repeated."
        is_unset = self.default is False or self.default in (None, (), {})
        return text if is_unset else f"{text} Default: {self.default}."


@dataclass_transform(kw_only_default=True, field_specifiers=(argument, PrivateAttr))
class Options(BaseModel):
    """A group of options. Subclasses declare them with `option` and `argument`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
    )
    _flag_names: frozenset[str] = PrivateAttr(frozenset(), init=False)
    _given_names: frozenset[str] = PrivateAttr(frozenset(), init=False)

    @classmethod
    def list_declarations(cls) -> list[Declaration]:
        """Positional options first, then a class's own before those that it inherits."""
        names = (name for base in cls.__mro__ for name in inspect.get_annotations(base))
        fields = cls.model_fields
        declarations = [Declaration(n, fields[n]) for n in dict.fromkeys(names) if n in fields]
        return sorted(declarations, key=lambda declaration: not declaration.usage.is_positional)

    @classmethod
    def require_known(cls, table: str, names: Iterable[str], in_pipeline: bool = False) -> None:
        declarations = cls.list_declarations()
        known = [d.name for d in declarations if d.usage.is_in_pipeline or not in_pipeline]
        unknown = [name for name in names if name not in known]
        if unknown and cls.model_config["extra"] != "allow":
            raise InputError(
                f"{table} has no setting {unknown[0]!r}. It takes: {', '.join(known) or 'none'}."
            )

    @classmethod
    def resolve(
        cls,
        table: str,
        flags: Mapping[str, Any],
        from_file: Mapping[str, Any] | None = None,
        saved: Mapping[str, Any] | None = None,
    ) -> Self:
        """Merge and validate the values, of which `flags` have the highest precedence."""
        cls.require_known(table, flags)
        given = {**(from_file or {}), **flags}
        try:
            options = cls.model_validate({**(saved or {}), **given})
        except ValidationError as error:
            raise InputError(f"{table}: {cls._describe_error(table, error)}.") from None
        options._flag_names, options._given_names = frozenset(flags), frozenset(given)
        return options

    @classmethod
    def _describe_error(cls, table: str, error: ValidationError) -> str:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if not problem["loc"]:
            return cause
        name = str(problem["loc"][0])
        if problem["type"] != "missing":
            is_number = problem["type"].startswith(("greater_than", "less_than"))
            value = problem["input"] if is_number else repr(problem["input"])  # Flags are strings.
            return f"{name} cannot be {value}: {cause}"
        missing = Declaration(name, cls.model_fields[name])
        spelling = missing.metavar if missing.usage.is_positional else missing.flags[0]
        spelling = f"--set {name}=..." if table == "experiment" else spelling
        in_file = f", or set {name} under [{table}]" if missing.usage.is_in_pipeline else ""
        return f"give {spelling}{in_file}"

    def is_flag(self, name: str) -> bool:
        """Whether the option was given in the call or on the command line."""
        return name in self._flag_names

    def get_given(self) -> dict[str, Any]:
        """The options given as flags or in the pipeline file, without saved ones and defaults."""
        return self.model_dump(include=set(self._given_names))


class DeviceOptions(Options):
    device: Annotated[str, LOWERCASE] = option("auto", "auto, cpu, cuda, cuda:N or mps.", "DEVICE")


class SeedOptions(DeviceOptions):
    seed: int = option(0, "The random seed.", ge=0, lt=2**32)
