"""Holds a build to the release; README.md says how."""

import argparse
import ast
import itertools
import json
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
RELEASE_DB = HERE / "release.db"
TARGET = "x86-64-v3"


def run(*words):
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, f"{' '.join(map(str, words))}: {done.stderr}"
    return done.stdout


def can_run_fixture():
    return {"avx2", "fma", "bmi2"} <= set(Path("/proc/cpuinfo").read_text().split())


def make_file(tune, path):
    run(tune, "compile", "--arch", TARGET, "--shapes", HERE / "shapes.json", "--db", path)
    return path


def compare(lines, exactly):
    """Other code may round otherwise, so without `exactly` a value may be off by 2% of its line's largest."""
    expected = dict(line.split(": ") for line in (HERE / "expected.txt").read_text().splitlines())
    for name, found in (line.split(": ") for line in lines):
        if exactly or name.startswith("layout"):
            assert found == expected[name], f"{name}: {found}, and the release gave {expected[name]}"
            continue
        new, old = (
            [struct.unpack(">f", bytes.fromhex(bits + "0000"))[0] for bits in text.split()]
            for text in (found, expected[name])
        )
        bound = max(map(abs, old)) / 50
        assert all(abs(a - b) <= bound for a, b in zip(new, old, strict=True)), f"{name}: {new}, not {old}"


def keys_of(value):
    """The keys of a result, or those that all of a list's results have."""
    return sorted(set.intersection(*map(set, value)) if isinstance(value, list) else value)


def command_interface(tune, folder):
    commands = re.findall(r"^  ([a-z]+)  ", run(tune, "--help").split("Subcommands:")[1], re.M)
    flags = {
        f"flags of tune {name}".strip(): sorted(
            set(re.findall(r"(?<=[ ,])--?[a-z][a-z-]*", run(tune, *name.split(), "--help")))
        )
        for name in ("", *commands)
    }
    db, saxpy, space = folder / "saxpy.db", ("--op", HERE / "tutorial/saxpy.json"), folder / "space.json"
    parameters = [{"Name": "A", "Type": "int", "Values": "[1, 2]"}]
    space.write_text(json.dumps({"ConfigurationSpace": {"TuningParameters": parameters, "Conditions": []}}))
    tuning = (*saxpy, "n=1000", "--device", "cpu", "--db", db, "--evals", "1")
    calls = {
        "--dry-run": (*tuning, "--dry-run"),
        "tuning": tuning,
        "show": ("show", RELEASE_DB),
        "show --trials": ("show", db, "--trials"),
        "query": ("query", db, "--device", "cpu", "n=1000"),
        "compile": ("compile", "--arch", TARGET, *saxpy, "n=8", "--db", folder / "untimed.db"),
        "verify": ("verify", db, "--device", "cpu"),
        "diff": ("diff", folder / "untimed.db", db),
        "ops": ("ops",),
        "shapes": ("shapes", HERE / "shapes.json"),
        "space": ("space", space),
    }
    keys = {
        f"keys of {name}": keys_of(json.loads(run(tune, *words, "--json"))) for name, words in calls.items()
    }
    cpu = [each for each in json.loads(run(tune, "devices", "--json")) if each["backend"] == "cpu"]
    operators = {}
    for op in json.loads(run(tune, "ops", "--json")):
        operators |= {f"order of {op['name']}'s {key}": op[key] for key in ("dims", "args", "strides")}
        operators[f"options of {op['name']}"] = [
            f"{name}={value}" for name, option in op["options"].items() for value in option["values"]
        ] + [f"{name} is {found[0]}" for name in op["options"] if len(found := defaults_of(op, name)) == 1]
    return flags | keys | {"keys of devices": keys_of(cpu)} | operators


def defaults_of(op, name):
    """What an option's default can be for the release's callers, who know none of the newer values."""
    options = op["options"]
    default = options[name]["default"]
    if not isinstance(default, dict):
        return [default]
    rule = compile(default["expr"], name, "eval")
    if not set(rule.co_names) <= set(options):
        return []
    known = json.loads((HERE / "interface.json").read_text()).get(f"options of {op['name']}", [])
    choices = [
        [(each, value) for value in options[each]["values"] if f"{each}={value}" in known]
        or [(each, value) for value in defaults_of(op, each)]
        for each in rule.co_names
    ]
    return list({eval(rule, {}, dict(choice)) for choice in itertools.product(*choices)})


def python_interface(source):
    """Each public function's parameters with their defaults, whichever module it is in."""
    interface = {}
    for path in sorted((source / "runtime/python/tunebook").glob("*.py")):
        for node in ast.parse(path.read_text()).body:
            is_class = isinstance(node, ast.ClassDef)
            owner = re.sub(r"\w+Calls|Operators", "Book", node.name) + "." if is_class else ""
            for each in node.body if is_class else [node]:
                if not isinstance(each, ast.FunctionDef) or not is_public(source, path, owner, each.name):
                    continue
                args = each.args
                ordered = [*args.posonlyargs, *args.args]
                defaults = [None] * (len(ordered) - len(args.defaults)) + args.defaults + args.kw_defaults
                spelled = [
                    arg.arg + (f"={ast.unparse(default)}" if default else "")
                    for arg, default in zip(ordered + args.kwonlyargs, defaults, strict=True)
                ]
                interface[f"order of {owner}{each.name}"] = spelled[: len(ordered)]
                interface[f"keywords of {owner}{each.name}"] = sorted(spelled)
    return interface


def is_public(source, path, owner, name):
    exported = (source / "runtime/python/tunebook/__init__.py").read_text()
    if name.startswith("_") and name != "__init__":
        return False
    return f'"{owner[:-1] or name}"' in exported or path.name in ("functional.py", "_attention_ops.py")


def check_interface(today):
    for name, promised in json.loads((HERE / "interface.json").read_text()).items():
        found = today.get(name, [])
        kept = found[: len(promised)] == promised if name.startswith("order") else set(promised) <= set(found)
        assert kept, f"the {name}: {found}, and the release had {promised}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="has bin/tune, and the programs of CMakeLists.txt")
    parser.add_argument("--record", type=Path, metavar="SOURCE")
    flags = parser.parse_args()
    tune = flags.build / "bin/tune"
    programs = [flags.build / f"bin/release_{name}" for name in ("old_c", "old_cpp", "new_c", "new_cpp")]
    if not can_run_fixture():
        print(f"skipped: the release's file is for {TARGET}")
        return 77
    with tempfile.TemporaryDirectory() as temporary:
        new_file = make_file(tune, Path(temporary) / "new.db")
        if flags.record:
            run(tune, "pack", new_file, "-o", RELEASE_DB)
        interface = command_interface(tune, Path(temporary)) | python_interface(
            flags.record or HERE.parents[1]
        )
        if flags.record:
            (HERE / "expected.txt").write_text("".join(run(each, RELEASE_DB) for each in programs[:2]))
            entries = (
                f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in interface.items() if value
            )
            (HERE / "interface.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
            return 0
        check_interface(interface)
        for path in (RELEASE_DB, new_file):
            outputs = [run(program, path).splitlines() for program in programs]
            assert outputs[:2] == outputs[2:], (
                f"{path.name}: today's headers give other results than the release's"
            )
            compare(outputs[0] + outputs[1], exactly=path == RELEASE_DB)
    return 0


if __name__ == "__main__":
    sys.exit(main())
