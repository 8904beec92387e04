"""A message names an option as its reader writes it."""

import ast
import inspect
import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import refused, study

import logitkit
from logitkit.options import PARTS, Evaluating, Scoring
from logitkit.options.caller import enter_by
from logitkit.options.outputs import Outputs
from logitkit.options.spelling import spell

FRAME = study(rows=200)
SETTING = re.compile(r"""\b(\w+)=("[^"]*"|True|False|-?\d+(?:\.\d+)?)""")


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("Give --firth.", "Give firth=True."),
        ("--no-intercept or - 1", "intercept=False or - 1"),
        ("Say which: --header or --no-header.", "Say which: header=True or header=False."),
        ("Use --cv 5 to judge it.", "Use cv=5 to judge it."),
        ("Their AIC or --cv log-loss.", "Their AIC or cv= log-loss."),
        ("--penalty, --degree auto or --solver gd.", 'penalty=, degree="auto" or solver="gd".'),
        ("--degree adds powers", "degree= adds powers"),
        ("--penalty l1, l2 or elasticnet.", 'penalty="l1", "l2" or "elasticnet".'),
        ("--penalty l2 or --penalty l1.", 'penalty="l2" or penalty="l1".'),
        ("--decimal . or --decimal ,", 'decimal="." or decimal=","'),
        ("--na 'x=77,88', or --na=-9,-8 for all", 'na="x=77,88", or na="-9,-8" for all'),
        ("If not, give --na none.", 'If not, give na="none".'),
        ("""--na 'g="No, never"'.""", """na='g="No, never"'."""),
        ("--na does not apply", "na= does not apply"),
        ("such as --encoding cp1252.", 'such as encoding="cp1252".'),
        ("Give --cluster in their place.", "Give cluster= in their place."),
        ("Give --cluster site.", 'Give cluster="site".'),
        ("It needs --explain N.", "It needs explain=."),
        ("give predict --threshold 1e-05", "give predict(threshold=1e-05)"),
        ("with fit --out MODEL.json.", 'with fit(out="MODEL.json").'),
        ("--json has them all.", "to_dict() has them all."),
        ("Firth's fit needs --firth, as Wald's do.", "Firth's fit needs firth=True, as Wald's do."),
        ("Give --categorical 'a --firth'.", 'Give categorical="a --firth".'),
    ],
)
def test_python_gets_keywords_and_the_command_keeps_flags(flags, keywords):
    assert spell(flags) == keywords
    assert spell(keywords) == keywords
    with enter_by("command"):
        assert spell(flags) == flags


def find_source_messages():
    """Return the source's strings that name a flag, with 7 for each interpolated value."""
    messages = []
    for path in Path(logitkit.__file__).parent.rglob("*.py"):
        if path.parent.name == "cli" or path.name == "spelling.py":
            continue
        skipped = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Expr):  # a docstring
                skipped.add(node.value)
            elif isinstance(node, ast.JoinedStr):
                skipped.update(node.values)
                messages.append(
                    "".join(v.value if isinstance(v, ast.Constant) else "7" for v in node.values)
                )
            elif isinstance(node, ast.Constant) and node not in skipped:
                messages.append(str(node.value))
    return [message for message in messages if re.search("--[a-z]", message)]


def test_every_message_in_the_source_becomes_valid_keywords():
    kinds = (*PARTS, Scoring, Evaluating, Outputs)
    values = {entry.name: entry.metadata["value"] for kind in kinds for entry in kind.options()}
    calls = (logitkit.fit, logitkit.evaluate, logitkit.Model.predict)
    keywords = {name for call in calls for name in inspect.signature(call).parameters}
    messages = find_source_messages()
    assert len(messages) > 100
    for message in messages:
        assert "--" not in spell(message), message
        for name, literal in set(SETTING.findall(spell(message))) - set(SETTING.findall(message)):
            assert name in keywords, message
            if literal != '"7"':  # which is known only at run time
                assert values[name].accepts(ast.literal_eval(literal)), message


def read_advice(message, name):
    """Return each setting that the message advises for this keyword."""
    return [ast.literal_eval(value) for key, value in SETTING.findall(message) if key == name]


def test_the_advice_of_a_refusal_can_be_pasted():
    coded = FRAME.assign(b=FRAME.b.mask(FRAME.index < 6, -999))
    with pytest.raises(logitkit.InputError) as caught:
        logitkit.fit(coded, "y ~ b")
    advised = read_advice(str(caught.value), "na")
    assert advised == ["b=-999", "-999", "none"]
    used = [logitkit.fit(coded, "y ~ b", na=na).results.rows.used for na in advised]
    assert used == [194, 194, 200]


def test_the_advice_of_a_summary_can_be_pasted():
    frame = FRAME.assign(y=np.array(["case", "control"])[FRAME.y])
    fit = logitkit.fit(frame, "y ~ a")
    (label,) = read_advice(fit.summary(), "positive")
    assert read_advice(" ".join(fit.to_dict()["notes"]), "positive") == [label]
    assert logitkit.fit(frame, "y ~ a", positive=label).classes == fit.classes[::-1]


def test_warnings_and_refusals_name_keywords(tmp_path):
    with pytest.warns(logitkit.FitWarning, match='iterations=, or leave out solver="gd"') as caught:
        fit = logitkit.fit(FRAME, "y ~ a", solver="gd", iterations=2)
    assert caught[0].filename == __file__
    refused('iterations= need solver="gd"', FRAME, learning_rate=0.1)
    refused("needs interval=True", FRAME, call=fit.model.predict, level=0.9)
    refused("l1_ratio= must be", call=logitkit.Penalty, l1_ratio=2)
    (tmp_path / "m.json").write_text("{}")
    refused('fit(out="MODEL.json")', tmp_path / "m.json", call=logitkit.load)


def test_the_command_keeps_flags(cli):
    FRAME.to_csv("d.csv", index=False)
    assert "--iterations need --solver gd" in cli("fit", "d.csv", "--learning-rate", 0.1)[2]
    refusal = cli("fit", "d.csv", "--penalty", "l1", "--penalty-factor", "a=-1")[2]
    assert "--penalty-factor must be" in refusal
    refused('solver="gd"', "d.csv", learning_rate=0.1)


def test_a_saved_model_is_the_same_from_either_way_in(cli):
    FRAME.assign(y=np.array(["case", "control"])[FRAME.y]).to_csv("d.csv", index=False)
    assert not cli("fit", "d.csv", "y ~ a", "--out", "command.json")[0]
    logitkit.fit("d.csv", "y ~ a", out="python.json")
    assert Path("python.json").read_bytes() == Path("command.json").read_bytes()
    assert "--positive 'control'" in json.loads(cli("show", "python.json", "--json")[1])["notes"][0]
    assert 'positive="control"' in logitkit.load("command.json").to_dict()["notes"][0]


@pytest.mark.parametrize("text", ["--firth", "use --solver gd", "it's --robust"])
def test_a_user_s_text_is_never_altered(text, saved):
    named = FRAME[["a", "y"]].assign(**{text: 1})
    path = saved(named.to_csv(index=False))
    logitkit.fit(path, target="y", out=path.with_name("m.json"))
    assert text in " ".join(logitkit.load(path.with_name("m.json")).to_dict()["notes"])
    classes = FRAME.assign(y=np.array([text, "z"])[FRAME.y])
    assert f"is z, not {text}" in logitkit.fit(classes, "y ~ a").summary()
    labelled = logitkit.fit(FRAME, "y ~ a", label={"y": text})
    assert f"odds that {text} is 1" in labelled.summary()
    refused(text, FRAME, target=text)
    refused(text, saved("{}", text), call=logitkit.load)
    refused([text, "categorical="], FRAME.assign(a=[text, *map(str, FRAME.a[1:])]), "y ~ a")
    empty = saved(f"a,{text},y\n1,,0\n,2,1\n3,,1\n,4,0\n", "empty.csv")
    refused([f" in {text}", 'missing="multiple"'], empty)


def test_an_estimator_drops_the_advice_and_keeps_the_user_s_text():
    message = "The column 'a. B --firth' is wrong. Use fewer columns, or add --penalty l2."
    with enter_by("estimator"):
        assert spell(message) == "The column 'a. B --firth' is wrong. Give a smaller, finite C."
