"""A program that follows the docs of an earlier release keeps working."""

import dataclasses
import inspect
import json
import pkgutil
import tomllib
import typing
from importlib import import_module
from pathlib import Path

import pytest
import typer.main

import candidate_data as cd
from candidate_data.cli.app import create_app
from candidate_data.commands import get_function_name
from candidate_data.commands.declaration import load_pipeline
from candidate_data.options import Options

RELEASED = tomllib.loads(Path(__file__).with_name("released_interface.toml").read_text())
COMMON_FLAGS = "-d --dataset --pipeline --ray --json --yes -y"
for_each_command = pytest.mark.parametrize("command", RELEASED["commands"])


def get_released(command, kind):
    return RELEASED["commands"][command].get(kind, "").split()


def get_signature(command):
    return inspect.signature(getattr(cd, get_function_name(command)))


def list_field_paths(annotation, prefix=""):
    for argument in typing.get_args(annotation):
        yield from list_field_paths(argument, prefix)
    if dataclasses.is_dataclass(annotation):
        for field in dataclasses.fields(annotation):
            yield prefix + field.name
            yield from list_field_paths(field.type, f"{prefix}{field.name}.")


@pytest.mark.parametrize("path", RELEASED["import_paths"].split())
def test_import_path_resolves(path):
    target = pkgutil.resolve_name(path)
    assert callable(target) or inspect.ismodule(target)


@for_each_command
def test_each_flag_is_parsed(command):
    parser = typer.main.get_command(create_app([command])).commands[command]
    flags = {flag for item in parser.params for flag in (*item.opts, *item.secondary_opts)}
    assert {*get_released(command, "flags"), *COMMON_FLAGS.split()} <= flags


@for_each_command
def test_function_binds_the_same_arguments(command):
    positional = get_released(command, "positional")
    bound = get_signature(command).bind(*positional)
    assert bound.arguments == {name: name for name in positional}
    keywords = {*get_released(command, "keywords"), *get_released(command, "settings")}
    assert keywords <= get_signature(command).parameters.keys()


@for_each_command
def test_each_setting_is_a_pipeline_key(command):
    settings = dict.fromkeys(get_released(command, "settings"), 1)
    lines = [f"{command}.{name} = {json.dumps(value)}" for name, value in settings.items()]
    Path("job.toml").write_text("\n".join(lines))
    assert load_pipeline("job.toml").get_values(command) == settings


@for_each_command
def test_result_has_each_field(command):
    fields = set(list_field_paths(get_signature(command).return_annotation))
    assert set(get_released(command, "result")) <= fields


@pytest.mark.parametrize("name", RELEASED["experiments"])
def test_experiment_has_each_setting(name):
    options_type = import_module(f"candidate_data.experiments.{name.replace('-', '_')}").Options
    assert issubclass(options_type, Options)
    assert set(RELEASED["experiments"][name].split()) <= options_type.model_fields.keys()
