"""What YAML makes of a config: names stay as typed, and no small file is a huge one."""

import datetime
import json

import pytest
from snakemake.settings.types import ConfigSettings

from exportproof.config.spelling import read_config
from exportproof.errors import ExportproofError
from exportproof.plan.loading import load_plan

NO_TEXT_TO_YAML = ["0123456", "1.10", "1.0e-3", "0x10", "1_000", "no", "on", "2024-01-02", "007"]


def nine_levels(level):
    lines = [f"l{n}: &l{n} " + level([f"*l{n - 1}"] * 9) for n in range(1, 10)]
    return "\n".join(["l0: &l0 {a: b}", *lines, "models: {m: {source: a/b, options: *l9}}"])


LIST_BOMB = nine_levels(lambda aliases: f"[{', '.join(aliases)}]")


def plan_of(project, *texts, **overrides):
    """With the `config` that Snakemake makes of the files and of `--config`."""
    files = [project.write(f"config{n}.yaml", text) for n, text in enumerate(texts)]
    config = ConfigSettings(config=overrides, configfiles=files).overwrite_config
    return load_plan(config, files, project.results)


def specs(plan, kind):
    return {step.name: step.spec for step in plan.steps if step.kind == kind}


@pytest.mark.parametrize("word", [*NO_TEXT_TO_YAML, "1e3", "null"])
def test_a_name_stays_as_typed(project, word):
    text = f"""
        models:
          {word}:
            source: a/b
            artifacts: {{{word}: {{format: onnx}}}}
        backends: [onnxruntime]
    """
    assert list(specs(plan_of(project, text), "export")) == [f"{word}/{word}"]


@pytest.mark.parametrize("word", [*NO_TEXT_TO_YAML, "1e3", "12:30", "1234567890" * 4, ".inf"])
def test_a_text_stays_as_typed(project, word):
    project.write("cases.csv", f"name,text\nfirst,a\n{word},b\n")
    text = f"""
        models:
          m:
            source: a/b
            revision: {word}
            cases: cases.csv
            probes:
              pin:
                - {word}
            workloads:
              w:
                case: {word}
    """
    plan = plan_of(project, text)
    fixture = next(iter(specs(plan, "fixture").values()))
    assert specs(plan, "checkpoint")["m"].hub.revision == word
    assert (fixture.workloads["w"].case, fixture.inputs.rules.pinned) == (word, (word,))


def test_names_that_yaml_takes_for_one_stay_apart(project):
    text = """
        models:
          m:
            source: a/b
            artifacts: {1.1: {format: onnx}, 1.10: {format: onnx, precision: int8}}
    """
    exports = specs(plan_of(project, text), "export")
    assert {name: e.precision for name, e in exports.items()} == {"m/1.1": "fp32", "m/1.10": "int8"}


def test_a_number_in_json_stays_as_typed_where_text_is_meant(project):
    text = '{"models": {"m": {"source": "a/b",\t"revision": 1.10}}, "timeout": 1e2}'
    plan = plan_of(project, text)
    assert (specs(plan, "checkpoint")["m"].hub.revision, plan.timeout) == ("1.10", 100)


def test_numbers_flags_and_options_keep_their_meaning(project):
    text = """
        models:
          m:
            length: 1_000
            revision:
            axes: {n: 0x10}
            options: {rate: 1.10, strict: no, day: 2024-01-02, ids: {1: [010]}}
            artifacts: {a: {dynamic: yes, tokenizer: no, gates: {atol: 1.0e-3}}}
        backends: [{threads: [1, 2]}]
        benchmark: off
    """
    options = {"rate": 1.1, "strict": False, "day": datetime.date(2024, 1, 2), "ids": {1: [8]}}
    artifacts = {"a": {"dynamic": True, "tokenizer": False, "gates": {"atol": 0.001}}}
    model = {"length": 1000, "revision": None, "axes": {"n": 16}, "options": options}
    assert read_config(project.write("config.yaml", text)) == {
        "models": {"m": model | {"artifacts": artifacts}},
        "backends": [{"threads": [1, 2]}],
        "benchmark": False,
    }


def test_later_files_and_the_command_line_still_override(project):
    first = "models: {1.10: {source: a/b, revision: 01}, n: {source: a/b, revision: 02}}"
    second = "models: {1.10: {revision: 03}}\ntimeout: 5"
    plan = plan_of(project, first, second, models={"n": {"revision": "04"}}, timeout=7)
    revisions = {name: spec.hub.revision for name, spec in specs(plan, "checkpoint").items()}
    assert (revisions, plan.timeout) == ({"1.10": "03", "n": "04"}, 7)


def test_a_module_gets_its_own_part_of_a_config_as_typed(project):
    text = "other: {models: {m: {source: c/d}}}\nports: {models: {m: {source: a/b, revision: 010}}}"
    file = project.write("config.yaml", text)
    config = ConfigSettings(configfiles=[file]).overwrite_config
    hub = specs(load_plan(config["ports"], [file], project.results), "checkpoint")["m"].hub
    assert (hub.repo, hub.revision) == ("a/b", "010")


def test_anchors_and_merge_keys_work(project):
    text = """
        models:
          a:
            source: a/b
            artifacts:
              plain: &plain {format: onnx, precision: fp32}
              small: &small {<<: *plain, precision: int8}
          b: {source: a/b, artifacts: {1.10: {<<: *small}}}
    """
    precisions = {name: e.precision for name, e in specs(plan_of(project, text), "export").items()}
    assert precisions == {"a/plain": "fp32", "a/small": "int8", "b/1.10": "int8"}


REFUSED = {
    "deep lists": ("a: " + "[" * 5000 + "]" * 5000, "nested deeper"),
    "deep blocks": ("".join(" " * n + "a:\n" for n in range(100)), "nested deeper"),
    "deep JSON": ('{"a":' * 5000 + "1" + "}" * 5000, "nested deeper"),
    "JSON past the limit": ('{"a":' * 100 + "1" + "}" * 100, "nested deeper"),
    "a chain of aliases": (
        "l0: &l0 []\n" + "".join(f"l{n + 1}: &l{n + 1} [*l{n}]\n" for n in range(100)),
        "nested deeper",
    ),
    "a list in itself": ("models: &a [*a]", "an alias is inside"),
    "a merge of itself": ("models: &a {<<: *a}", "an alias is inside"),
    "lists": (LIST_BOMB, "aliases repeat more"),
    "mappings": (
        nine_levels(lambda names: f"{{{', '.join(f'k{n}: {a}' for n, a in enumerate(names))}}}"),
        "aliases repeat more",
    ),
    "merges": (nine_levels(lambda names: f"{{<<: [{', '.join(names)}]}}"), "aliases repeat more"),
    "a long text": (f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 1000}]", "aliases repeat more"),
    "a tab": ("models:\n\tm: {}", "line 2: .*no tabs"),
    "a no-break space": ("a: b\nrevision:\xa0c\nd: e", "no-break space"),
    "a code fence": ("```yaml\nmodels: {}\n```", "line 1: .*Remove the lines"),
    "no date": ("revision: 2024-13-45", "line 1: .*Put it in quotes"),
    "a repeated key in JSON": ('{"models": 1, "models": 2}', '"models" is given twice'),
}


@pytest.mark.timeout(60)
@pytest.mark.parametrize("kind", REFUSED)
def test_a_file_that_cannot_be_written_out_is_refused(project, kind):
    text, message = REFUSED[kind]
    with pytest.raises(ExportproofError, match=rf"^config\.yaml.*{message}"):
        read_config(project.write("config.yaml", text))


def test_a_large_config_without_aliases_is_no_bomb(project):
    settings = {"models": {"m": {"options": {"ids": [1] * 110_000}}}}
    assert read_config(project.write("config.json", json.dumps(settings))) == settings


def test_settings_that_are_in_no_file_are_held_to_the_same_limits(project):
    endless = []
    endless.append(endless)
    with pytest.raises(ExportproofError, match="config: an alias is inside"):
        load_plan({"backends": endless}, [], project.results)


def test_bare_snakemake_refuses_a_bomb_with_a_sentence(project):
    project.write("config.yaml", LIST_BOMB)
    outcome = project.snakemake(timeout=120)
    assert outcome.status == 2 and "config.yaml: its aliases repeat more" in outcome.output
    assert "Traceback" not in outcome.output
