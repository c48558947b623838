"""Holds the simulator, and any real GPU, to the answers recorded on an H200."""

from pathlib import Path

import pytest

LINES = Path(__file__).with_name("driver_answers.txt").read_text().splitlines()
RECORDED = dict(line.split(" = ") for line in LINES if not line.startswith("#"))
BY_MODEL = ("context.cost", "device.max_persisting_l2", "limit.persisting_l2_cache_size")


def differences(answers, keys):
    return {
        key: (answers.get(key), RECORDED[key]) for key in keys if answers.get(key) != RECORDED[key]
    }


def skip_unless_recorded_kind(answers, *models):
    model, version = answers["device.name"], answers["driver.version"]
    if version != RECORDED["driver.version"] or not any(name in model for name in models):
        pytest.skip(f"these answers were not recorded for {model} with CUDA {version}")


def test_the_probe_asks_what_was_recorded(driver_answers):
    assert driver_answers.keys() - {"device.name"} == RECORDED.keys()


def test_answers_of_a_hopper_gpu(driver_answers):
    skip_unless_recorded_kind(driver_answers, "H100", "H200")
    assert not differences(driver_answers, [k for k in RECORDED if not k.startswith(BY_MODEL)])


def test_answers_of_an_h200(driver_answers):
    skip_unless_recorded_kind(driver_answers, "H200")
    assert not differences(driver_answers, [k for k in RECORDED if k.startswith(BY_MODEL)])
