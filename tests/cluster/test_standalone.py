"""Every job under spark-submit, with the code shipped as the deployment page says."""

import json
import shutil
import tarfile
from importlib.metadata import distribution

import pytest
from helpers import ROOT


@pytest.fixture(scope="module")
def job(submit, make_python, code_zip):
    python = make_python(dependencies=True)

    def run(name, *arguments):
        script = ROOT / "jobs" / f"{name}.py"
        done = submit(
            "--py-files", code_zip, script, *arguments, "--json", python=python, driver=python
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


def test_distinct_by_py_files(job, data):
    assert job("distinct", data, "--column", "user") == [
        {"estimate": 700, "lower": 700, "upper": 700}
    ]


@pytest.mark.slow
def test_the_other_jobs_by_py_files(job, data, tmp_path):
    assert job("top", data, "--column", "g", "--by", "day", "-k", 1)[0]["g"] == 2
    assert job("frequency", data, "--column", "g", "--item", 0)[0]["estimate"] == 2223
    query = "SELECT count(DISTINCT user) n FROM t"
    assert job("sql", query, "--view", f"t={data}") == [{"n": 700}]
    assert len(job("sample", data, "-n", 7)) == 7
    assert job("profile_table", data, "--html", tmp_path / "page.html")[1]["estimate"] == 700
    store = tmp_path / "store"
    assert (
        job("rollup", data, "--store", store, "--time", "day", "--by", "g", "--distinct", "user")[
            0
        ]["rows"]
        == 20_000
    )
    assert job("query", store, "--distinct", "user", "--where", "abs(g) < 9")[0]["estimate"] == 700


@pytest.mark.slow
def test_an_executor_that_lacks_a_dependency_says_which(submit, make_python, code_zip, data):
    arguments = ROOT / "jobs" / "distinct.py", data, "--column", "user"
    done = submit("--py-files", code_zip, *arguments, python=make_python(dependencies=False))
    assert done.returncode == 1
    assert "lacks the package 'numpy'" in done.stderr
    assert "--archives" in done.stderr
    assert "\tat " not in done.stderr + done.stdout


@pytest.mark.slow
def test_code_and_dependencies_by_archives(submit, make_python, data, tmp_path):
    with tarfile.open(tmp_path / "deps.tar", "w") as archive:
        archive.add(ROOT / "sparksketch", "sparksketch")
        for name in (
            "numpy",
            "pyarrow",
            "pandas",
            "numba",
            "llvmlite",
            "mmh3",
            "zlib-ng",
            "python-dateutil",
        ):
            for file in distribution(name).files:
                if ".." not in file.parts and file.locate().exists():
                    archive.add(file.locate(), str(file))
    done = submit(
        *("--archives", f"{tmp_path}/deps.tar#deps", "--conf", "spark.executorEnv.PYTHONPATH=deps"),
        *(ROOT / "jobs" / "distinct.py", data, "--column", "user", "--by", "g", "--json"),
        python=make_python(dependencies=False),
    )
    assert [json.loads(line)["estimate"] for line in done.stdout.splitlines()] == [700] * 3, (
        done.stderr
    )


@pytest.mark.slow
def test_an_install_and_a_home_that_cannot_be_written(submit, make_python, data, tmp_path):
    # Permissions do not stop root, so a file stands wherever a cache folder would go.
    shutil.copytree(
        ROOT / "sparksketch", tmp_path / "sparksketch", ignore=shutil.ignore_patterns("__pycache__")
    )
    for file in tmp_path.rglob("__init__.py"):
        (file.parent / "__pycache__").touch()
    home = tmp_path / "sparksketch" / "py.typed" / "home"
    variables = {"PYTHONPATH": tmp_path, "HOME": home, "XDG_CACHE_HOME": home, "TMPDIR": home}
    options = [
        part for k, v in variables.items() for part in ("--conf", f"spark.executorEnv.{k}={v}")
    ]
    arguments = ROOT / "jobs" / "distinct.py", data, "--column", "user", "--json"
    done = submit(*options, *arguments, python=make_python(dependencies=True))
    assert json.loads(done.stdout)["estimate"] == 700, done.stderr
    assert not list(tmp_path.rglob("kernels"))


@pytest.mark.slow
def test_faults_change_no_answer(submit, data, tmp_path):
    settings = {
        "spark.speculation": "true",
        "spark.speculation.quantile": "0.5",
        "spark.speculation.task.duration.threshold": "3s",
        "spark.task.maxFailures": "8",
        "spark.deploy.maxExecutorRetries": "-1",
        "spark.sql.files.minPartitionNum": "4",
    }
    options = [part for pair in settings.items() for part in ("--conf", "=".join(pair))]
    done = submit(*options, ROOT / "tests" / "cluster" / "faulty_job.py", data, tmp_path)
    assert done.returncode == 0, done.stdout[-3000:]
    report = json.loads((tmp_path / "report.json").read_text())
    assert all(answers == report["none"] for answers in report.values())
    assert {path.name.split("-")[0] for path in tmp_path.glob("*-*")} == set(report) - {
        "none",
        "afterwards",
    }
