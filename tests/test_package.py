"""The package as a new user meets it: its docs, its examples and its imports."""

import doctest
import inspect
import re
import runpy
import subprocess
import sys

import pytest

import skzinb as sz
from tests.helpers import ROOT, quiet

PAGES = {
    path.name: re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.S)
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.parametrize("page", [name for name, blocks in PAGES.items() if blocks])
def test_every_code_block_runs_without_a_warning(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(PAGES[page]), {"__name__": page})


@pytest.mark.parametrize("name", [name for name in sz.__all__ if ">>>" in (getattr(sz, name).__doc__ or "")])
def test_docstring_examples(name):
    example = doctest.DocTestParser().get_doctest(getattr(sz, name).__doc__, {}, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("name", sz.__all__)
def test_every_parameter_is_documented(name):
    own = getattr(sz, name)
    if inspect.isfunction(own) or hasattr(own, "get_params"):
        documented = ", ".join(re.findall(r"^\s*([\w, ]+) : ", own.__doc__, re.M)).split(", ")
        assert set(inspect.signature(own).parameters) <= set(documented)
    assert own.__doc__


def run_example(name, monkeypatch, tmp_path, *arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("quickstart", "are parallel. p ="),
        ("glm_case_studies", "Saved fruitfly.png"),
        ("nmes_analysis", "times the visits"),
        ("cd4", "kept precd4;"),
        ("salamanders", "random intercept by site"),
        ("glmm_analyses", "Saved salamanders.png"),
        ("insurance", "rate ratio"),
    ],
)
def test_examples(name, words, monkeypatch, tmp_path, capsys):
    run_example(name, monkeypatch, tmp_path)
    assert words in capsys.readouterr().out


def test_the_caries_example_compares_the_bounded_model_where_the_teeth_are_known(monkeypatch, tmp_path, capsys):
    X, y = sz.datasets.make_caries(500, random_state=0)
    data = X.assign(
        dft=y.clip(upper=20), age_years=X["age_group"].str[0], poverty_ratio=X["hygiene"], sugar_g=X["sugar"]
    )
    data.assign(n_primary=[None, *[40] * 499]).to_csv(tmp_path / "children.csv")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    run_example("caries", monkeypatch, tmp_path, "children.csv", "--resamples", "4")
    out = capsys.readouterr().out
    assert "500 children" in out
    assert re.search(r"ZINB .*\nbounded .*beta-binomial.*In the bounded model, H0", out, re.S)


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ({"encoding": "utf-8-sig", "lineterminator": "\r\n"}, None),
        ({"sep": ";"}, None),
        ({"header": False}, "must be the header"),
        ({"sep": ";", "decimal": ","}, "--decimal"),
        ({"encoding": "utf-16"}, "--encoding"),
        ({"na_rep": "refused"}, "'poverty_ratio' holds the text 'refused'"),
    ],
)
def test_the_caries_example_reads_a_csv_or_names_the_cause(options, outcome, monkeypatch, tmp_path, capsys):
    X, y = sz.datasets.make_caries(2500, random_state=0)
    data = X.assign(
        dft=y, age_years=X["age_group"].str[0], poverty_ratio=X["hygiene"].where(X.index > 9), sugar_g=X["sugar"]
    )
    data.to_csv(tmp_path / "children.csv", **options)
    if outcome:
        with pytest.raises(SystemExit, match=outcome):
            run_example("caries", monkeypatch, tmp_path, "children.csv")
        return
    with quiet():
        run_example("caries", monkeypatch, tmp_path, "children.csv", "--resamples", "19")
    assert "2490 children aged 2-5; 10 more" in capsys.readouterr().out
    assert (tmp_path / "caries.png").exists()


def test_extras_are_not_imported_and_a_missing_one_names_its_command():
    script = "import sys, skzinb; print({'matplotlib', 'dask', 'formulaic', 'sklearn.metrics'} & set(sys.modules)); "
    script += "sys.modules['matplotlib'] = None; skzinb.plotting"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "set()\n"
    assert "pip install matplotlib" in result.stderr
