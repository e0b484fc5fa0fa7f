"""The cache of compiled kernels is never stale, and any failure costs only a compilation."""

import errno
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from numba.core import config

from sparksketch.arrow import kernel_cache

KERNEL = """
import scaling
from sparksketch.arrow.compilation import kernel

@kernel
def double(x):
    return scaling.scaled(x)
"""
HELPER = """
from sparksketch.arrow.compilation import inlined

FACTOR = 2

@inlined
def scaled(x):
    return FACTOR * x
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives the kernel anew, as another process would find it."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "doubling.py").write_text(KERNEL)

    def fresh(helper=HELPER):
        (tmp_path / "scaling.py").write_text(helper)
        importlib.invalidate_caches()
        for name in ("doubling", "scaling"):
            sys.modules.pop(name, None)
        return importlib.import_module("doubling").double

    return fresh


@pytest.mark.parametrize("edit", [("FACTOR = 2", "FACTOR = 3"), ("* x", "* x + x")])
def test_an_edit_to_a_helper_in_another_file_is_seen(load, edit):
    assert [load()(1), load(HELPER.replace(*edit))(1), load()(1)] == [2, 3, 2]


DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed inside": lambda data: data[:100] + bytes(len(data) // 3) + data[100 + len(data) // 3 :],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_rebuilt(load, tmp_path, damage):
    load()(1)
    (file,) = tmp_path.rglob("double-*")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    rebuilt, cached = load(), load()
    assert (rebuilt(21), len(rebuilt.stats.cache_hits)) == (42, 0)
    assert (cached(21), len(cached.stats.cache_hits)) == (42, 1)


def test_a_file_that_holds_another_signature_is_not_run(load, tmp_path):
    load()(1)
    (for_integers,) = tmp_path.rglob("double-*")
    load()(1.5)
    (for_floats,) = set(tmp_path.rglob("double-*")) - {for_integers}
    shutil.copy(for_integers, for_floats)
    assert load()(1.25) == 2.5


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_folder_that_takes_no_writes_costs_nothing(load, monkeypatch, code):
    def fail(*_, **__):
        raise OSError(code, "cannot write")

    double = load()
    monkeypatch.setattr(Path, "open", fail)
    assert (double(21), double(0.5)) == (42, 1)


def test_a_temporary_folder_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    *_, folder = kernel_cache.folders()
    assert folder.parent == tmp_path
    folder.chmod(0o777)
    assert folder not in kernel_cache.folders()


COUNT_HITS = """
import numpy as np
from sparksketch.hashing.murmur import hash_integers
hash_integers(np.arange(1), np.zeros((1, 2), np.uint64))
print(len(hash_integers.stats.cache_hits))
"""


def test_one_of_two_workers_compiles_and_a_zip_carries_the_result(tmp_path):
    def started(package):
        variables = {"PYTHONPATH": str(package), "NUMBA_CACHE_DIR": "", "HOME": str(tmp_path)}
        command = [sys.executable, "-c", COUNT_HITS]
        return subprocess.Popen(
            command, env=os.environ | variables, cwd="/", stdout=subprocess.PIPE
        )

    sources = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "sparksketch", tmp_path / "copy" / "sparksketch", ignore=sources)
    workers = [started(tmp_path / "copy") for _ in range(2)]
    assert sorted(int(worker.communicate()[0]) for worker in workers) == [0, 1]
    archive = shutil.make_archive(tmp_path / "carried", "zip", tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy")
    assert int(started(archive).communicate()[0]) == 1
