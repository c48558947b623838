"""Values as people write them either work, or are refused with their cause."""

import copy
import functools
import re
import shutil

import pytest
import yaml

from support.chart import pod_spec
from support.cluster import CHART, helm

pytestmark = [pytest.mark.timeout(1000), pytest.mark.unsanitized]

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
DIGEST = "sha256:" + "5d" * 32
# Turns on every template, and makes no keys, which is slow.
BASE = {
    "tls": {"source": "cert-manager"},
    "scheduler": {"enabled": True, "image": "kube-scheduler:1"},
    "dra": {"enabled": True},
    "uninstall": {"resumeJobs": True},
    "serviceMonitor": {"enabled": True},
    "alerts": {"enabled": True},
}
# Null takes these and their children away. Any other key gets its default, or is refused.
REMOVABLE = [
    ("runtimeClassName",),
    ("tolerations",),
    ("resources",),
    ("scheduler", "resources"),
    ("dra", "resources"),
    ("networkPolicy", "from"),
    ("policy", "admin"),
    *(("gpuNodeLabels", label) for label in DEFAULTS["gpuNodeLabels"]),
]
# BASE needs these.
NEEDED = [("policy", "viewer"), ("policy", "scheduler"), ("scheduler", "image")]


def key_paths(values, above=()):
    for key, value in values.items():
        yield (*above, key)
        if isinstance(value, dict):
            yield from key_paths(value, (*above, key))


@pytest.fixture(scope="module")
def template(new_folder):
    """Takes a values file's text. Returns the objects without Secrets' data, or Helm's message."""
    folder = new_folder()

    @functools.cache
    def run(text, *flags, chart=CHART):
        (folder / "values.yaml").write_bytes(text.encode())
        done = helm(folder, "template", "gpukeeper", chart, f"-f{folder}/values.yaml", *flags)
        if done.returncode != 0:
            assert not re.search("error calling|nil pointer|wrong type", done.stderr)
            return done.stderr
        assert not re.search("<no value>|<nil>", done.stdout)
        return {
            (each["kind"], each["metadata"]["name"]): each["kind"] == "Secret" or each
            for each in filter(None, yaml.safe_load_all(done.stdout))
        }

    return run


def fast(text):
    return f"tls: {{source: existing}}\n{text}\n"


@pytest.mark.parametrize("path", list(key_paths(DEFAULTS)), ids=".".join)
def test_any_key_may_be_null(template, path):
    def base_with_key(present):
        values = section = copy.deepcopy(BASE)
        for key in path[:-1]:
            section = section.setdefault(key, {})
        section[path[-1]] = None
        if not present:
            del section[path[-1]]
        return yaml.safe_dump({key: value for key, value in values.items() if value != {}})

    found = template(base_with_key(True))
    default = functools.reduce(dict.get, path, DEFAULTS)
    if any(path[: len(each)] == each for each in REMOVABLE):
        assert isinstance(found, dict), found
        assert found != template(base_with_key(False))
    elif path in NEEDED:
        assert ".".join(path) in found
    elif default and not isinstance(default, dict):
        shown = str(default).lower() if isinstance(default, bool) else default
        assert f"{'.'.join(path)} has no value" in found
        assert f"to get {shown}." in found
    else:
        assert isinstance(found, dict), found
        assert found == template(base_with_key(False))


def test_a_null_section_has_the_defaults_even_of_what_is_off(template):
    sections = [key for key, value in DEFAULTS.items() if isinstance(value, dict)]
    nulls = "".join(f"{key}:\n  # a: b\n" for key in sections if key != "resources")
    assert template(nulls) == template("")


@pytest.mark.parametrize(
    "text",
    [
        "resources:\n  limits:\n    # memory: 1Gi",
        "securityContext:\n  capabilities:\n    add:\n      # - SYS_ADMIN",
        "podSecurityContext:\n  seccompProfile:\n    # type: Unconfined",
        "podLabels:\n  team:",
        "nodeSelector:\n  pool:",
        "gpuNodeLabels:\n  pool:",
    ],
)
def test_a_null_that_has_no_default_is_left_out(template, text):
    assert template(fast(text)) == template(fast(""))


def test_a_chart_that_would_select_no_node_is_refused(template):
    labels = dict.fromkeys(DEFAULTS["gpuNodeLabels"])
    assert "gpuNodeLabels is empty" in template(yaml.safe_dump({"gpuNodeLabels": labels}))


@pytest.mark.parametrize(
    ("image", "reference"),
    [
        ('tag: "1.10"', "gpukeeper:1.10"),
        ("tag: 1.2.3", "gpukeeper:1.2.3"),
        ("tag: v1.10", "gpukeeper:v1.10"),
        (f"tag: '{DIGEST}'", f"gpukeeper@{DIGEST}"),
        (f"tag: '@{DIGEST}'", f"gpukeeper@{DIGEST}"),
        (f"tag: '1.0@{DIGEST}'", f"gpukeeper:1.0@{DIGEST}"),
        ("tag: a, repository: 'Reg.Example:5000/a_b/c--d'", "Reg.Example:5000/a_b/c--d:a"),
        ("tag: a, repository: 'localhost:5000/gpukeeper'", "localhost:5000/gpukeeper:a"),
        ("tag: a, repository: '[fd00::1]:5000/gpukeeper'", "[fd00::1]:5000/gpukeeper:a"),
    ],
)
def test_an_image_is_named_as_it_was_meant(template, image, reference):
    pod = pod_spec(template(fast(f"image: {{{image}}}")))
    assert {each["image"] for each in pod["containers"] + pod["initContainers"]} == {reference}


@pytest.mark.parametrize("tag", ["0", "1", "20260101", "1.10", "007"])
def test_a_numeric_tag_from_the_command_line_keeps_its_digits(template, tag):
    pod = pod_spec(template(fast(""), f"--set=image.tag={tag}"))
    assert pod["containers"][0]["image"] == f"gpukeeper:{tag}"


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        *((f"image: {{tag: {tag}}}", "in quotes") for tag in ("0", "1", "1.0", "1.10", "true")),
        *((f"image: {{tag: '{tag}'}}", "A tag is") for tag in (":1", "-a", "1+b", "1 ", "a" * 129)),
        *((f"image: {{tag: '{tag}'}}", "A digest is") for tag in ("sha256:5d", "1@", "@1")),
        ('image: {tag: "1\\n"}', "A tag is"),
        ("image: {repository: registry.example/Team/gpukeeper}", "upper case"),
        ("image: {repository: Team/gpukeeper}", "upper case"),
        ("image: {repository: 'registry.example/gpukeeper '}", "white space"),
        ("image: {repository: 'https://registry.example/gpukeeper'}", "scheme"),
        ("image: {repository: registry.example/gpukeeper/}", "slash"),
        ("image: {repository: 'registry.example:5000/gpukeeper:1'}", "image.tag"),
        (f"image: {{repository: 'gpukeeper@{DIGEST}'}}", "image.tag"),
        (f"image: {{repository: {'a' * 256}}}", "too long"),
        *(
            (f"image: {{repository: '{name}'}}", "is not a name")
            for name in ("", "/a", "a//b", "a..b", "a.example:port/b", "gpu-", "é", "5d" * 32)
        ),
        ("scheduler: {enabled: true, image: 'kube-scheduler:v1.34.1+k3s1'}", "A tag is"),
        ("scheduler: {enabled: true, image: 'kube-scheduler:'}", "A tag is"),
        ("scheduler: {enabled: true, image: 'oci://a.example/kube-scheduler:1'}", "scheme"),
        ("podLabels: {version: 1.10}", "In podLabels, YAML reads version"),
        ("podAnnotations: {id: 12345678901234567890}", "in quotes"),
    ],
)
def test_a_value_that_cannot_be_meant_is_refused(template, text, saying):
    assert saying in template(fast(text))


def test_booleans_and_whole_numbers_work_where_kubernetes_wants_strings(template):
    text = fast("""
gpuNodeLabels: {nvidia.com/gpu.present: YES}
nodeSelector: {a: YES, nvidia.com/gpu.count: EIGHT}
podLabels: {a: NO, b: MANY}
podAnnotations: {a: YES, b: MANY}
serviceMonitor: {enabled: true, labels: {a: YES}}
alerts: {enabled: true, labels: {a: EIGHT}}
tolerations: [{key: nvidia.com/gpu, value: YES}]
extraEnv: [{name: A, value: EIGHT}, {name: B, value: NO}]
networkPolicy: {from: [{namespaceSelector: {matchLabels: {a: YES}}}]}
""")
    bare = quoted = text
    for word, value in {"YES": "true", "NO": "false", "EIGHT": "8", "MANY": "20260101"}.items():
        bare, quoted = bare.replace(word, value), quoted.replace(word, f'"{value}"')
    assert pod_spec(template(bare))["nodeSelector"] == {"a": "true", "nvidia.com/gpu.count": "8"}
    assert template(bare) == template(quoted)


def test_a_pull_secret_may_be_written_as_in_a_pod(template):
    pod = pod_spec(template(fast("image: {pullSecrets: [a, {name: b}]}")))
    assert pod["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]


def test_windows_line_ends_change_nothing_in_values_or_in_the_chart(template, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    for path in filter(lambda path: path.is_file(), chart.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    text = (CHART / "values-gke.yaml").read_text() + yaml.safe_dump(BASE | {"scheduler": None})
    expected = template(text)
    assert isinstance(expected, dict), expected
    assert template(text.replace("\n", "\r\n"), chart=chart) == expected


@pytest.mark.parametrize(
    ("setting", "is_taken"),
    [
        *((f"parameters: {{limit: {x}}}", True) for x in ("8Gi", "8G", "1.5 gib", "none", 2**33)),
        *((f"parameters: {{limit: {x}}}", False) for x in ("lots", "8000m", 8000, "'8000'")),
        *(
            (f"parameters: {{allow: {x}}}", True)
            for x in ("[Reclaim]", "none", "'limits, reclaim'")
        ),
        *((f"parameters: {{allow: {x}}}", False) for x in ("sleep", "[none, reclaim]")),
        ("nvidiaDevice: management.nvidia.com/gpu=all", True),
        ("nvidiaDevice: nvidia.com/gpu=0", False),
    ],
)
def test_a_dra_setting_that_would_fail_each_claim_is_refused(template, setting, is_taken):
    objects = template(fast(f"dra: {{enabled: true, {setting}}}"))
    assert isinstance(objects, dict) == is_taken, objects
    if is_taken:
        (config,) = objects["DeviceClass", "gpukeeper-overcommitted"]["spec"]["config"]
        assert set(config["opaque"]["parameters"]["allow"]) - {"limits"} == {"reclaim", "suspend"}
