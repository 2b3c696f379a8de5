"""Shards, tables of runs, ensembles and n-best lists, through the commands."""

import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import jaxcap
from jaxcap.__main__ import main
from jaxcap.config_files import load_config
from jaxcap.errors import UserError
from jaxcap.inference.search import Search
from jaxcap.preparation import check_data, prepare
from jaxcap.run import Run
from jaxcap.shard import Shard


def results(folder):
    return [(folder / name).read_bytes() for name in ("predictions.json", "scores.json")]


@pytest.mark.parametrize("total", [2, 7])
def test_shards_give_the_undivided_result_and_a_missing_one_is_an_error(
    run, tmp_path, capsys, monkeypatch, total
):
    command = ["evaluate", "--run", str(run.folder), "--output", str(tmp_path)]
    for number in range(1, total):
        assert main([*command, "--shard", f"{number}/{total}"]) == 0
    assert main([*command, "--merge", str(total)]) == 2
    assert f"shards 0 of {total} are missing" in capsys.readouterr().err
    assert not (tmp_path / "scores.json").exists()
    assert main([*command, "--shard", f"0/{total}"]) == 0
    assert results(tmp_path) == results(run.folder / "test")
    monkeypatch.delattr(Search, "caption_part")  # a finished shard is not redone
    assert main([*command, "--shard", f"1/{total}"]) == 0
    assert main([*command, "--merge", str(total), "decode.beam_size=2"]) == 2


def test_caption_shards_join_in_order_and_name_a_broken_file(run, clips, capsys):
    Path("clips/broken.gif").write_text("no picture")
    command = ["caption", "--model", str(run.folder), "clips", "--output"]
    assert main([*command, "whole.csv"]) == 1
    assert main([*command, "joined.csv", "--shard", "0/2"]) == 0
    assert main([*command, "joined.csv", "--merge", "2"]) == 2
    assert not Path("joined.csv").exists()
    capsys.readouterr()
    assert main([*command, "joined.csv", "--shard", "1/2"]) == 1
    assert "broken.gif" in capsys.readouterr().err
    assert Path("joined.csv").read_text() == Path("whole.csv").read_text()
    for number in range(2):
        main([*command[:-1], "--shard", f"{number}/2"])
    assert capsys.readouterr().out.splitlines() == [f"{p}\t{c}" for p, c in sorted(clips.items())]


def test_jobs_fill_one_store_at_the_same_time(run, tmp_path):
    config = load_config(run.folder / "config.yaml", [f"cache_dir={tmp_path}"])
    dataset, shards = check_data(config), [Shard(0, 2), Shard(1, 2), Shard(0, 3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda shard: prepare(config, dataset, ["train"], shard), shards))
    before = sorted(tmp_path.rglob("*.rows"))
    shared, alone = (prepare(c, dataset, ["train"]).part("train") for c in (config, run.config()))
    np.testing.assert_equal(shared.features(np.arange(8)), alone.features(np.arange(8)))
    assert sorted(tmp_path.rglob("*.rows")) == before


def test_a_table_groups_seeds_and_keeps_names_as_text(run, start_toy, tmp_path, capsys):
    twin = Run.open(shutil.copytree(run.folder, tmp_path / "twin"))
    Run(twin.folder, replace(twin.record, identity=twin.record.identity | {"seed": 1})).write()
    untrained = start_toy("s2vt", tmp_path / "=a|b_1 <i>")
    tables = [tmp_path / f"table.{suffix}" for suffix in ("csv", "md", "tex")]
    command = ["evaluate", "--run", *(str(r.folder) for r in (run, twin))]
    command += ["--baseline", str(untrained.folder), *(f"--table={path}" for path in tables)]
    assert main(command) == 0
    base, trained = csv.DictReader(tables[0].read_text().splitlines())
    ciders = [100 * json.loads(results(r.folder / "test")[1])["cider"] for r in (run, untrained)]
    assert (base["run"], base["seeds"], base["p"]) == ("'=a|b_1 <i>", "1", "")
    assert (trained["seeds"], float(trained["cider_deviation"])) == ("2", 0)
    assert float(trained["cider_difference"]) == pytest.approx(ciders[0] - ciders[1])
    assert f"{ciders[0]:.1f} ± 0.0" in capsys.readouterr().out
    assert r"=a\|b\_1 \<i\>" in tables[1].read_text()
    assert r"b\_1 \ensuremath{<}i" in tables[2].read_text()


def test_an_ensemble_averages_its_members(run, exported, start_toy, clips, tmp_path):
    def scores(models):
        return [r[0].score for r in jaxcap.load(models).rankings(list(clips))]

    np.testing.assert_allclose(scores([run.folder, exported]), scores(run.folder), atol=1e-4)
    other = start_toy("transformer", tmp_path / "other", "train.test=false")
    assert (np.array(scores([run.folder, other.folder])) < scores(run.folder)).all()
    assert main(["evaluate", "--ensemble", "--run", str(other.folder), str(run.folder)]) == 0
    (folder,) = other.folder.glob("test-ensemble=*")
    assert len(json.loads(results(folder)[0])) == 5
    fewer = start_toy("s2vt", tmp_path / "fewer", "text.vocabulary_size=3", "train.test=false")
    with pytest.raises(UserError, match="one vocabulary"):
        jaxcap.load([run.folder, fewer.folder])


def test_n_best_lists_and_samples_do_not_depend_on_the_batch(run, clips, capsys):
    def lines(*paths):
        settings = (
            "decode={method: sample, beam_size: 8, n_best: 3, temperature: 2, consensus: true}"
        )
        assert main(["caption", "--json", "--model", str(run.folder), settings, *paths]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    together = lines(*clips)
    assert lines(*reversed(clips))[::-1] == together
    assert max(len(line["candidates"]) for line in together) == 3
    for line in together:
        captions, scores = zip(*(c.values() for c in line["candidates"]), strict=True)
        assert (captions[0], len(set(captions))) == (line["caption"], len(captions))
        assert list(scores) == sorted(scores, reverse=True)
