import contextlib
import json
import socket
import subprocess
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from fm_guardian.operate.machine import user_name
from tests.support.fleet import Seams, configure, dead_home, healthy_home
from tests.support.world import PROJECT, wait_for


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def test_promtool_accepts_the_metrics_whatever_a_home_is_called(world):
    configure(world, [dead_home(world, 'a"b\\c\n} 1\x1b')])
    metrics = world.fm("status", "--prometheus").stdout
    world.run("promtool", "check", "metrics", input=metrics)
    (classes,) = [one for one in text_string_to_metric_families(metrics) if one.name.endswith("class")]
    assert [sample.labels for sample in classes.samples if sample.value] == [
        {"home": f'{world.root}/a"b\\c }} 1?', "class": "dead", "user": user_name()}
    ]


def test_the_rules_pass_their_unit_tests(world):
    assert "SUCCESS" in world.run("promtool", "test", "rules", PROJECT / "prometheus/rules.test.yml").stdout


def test_a_real_prometheus_fires_for_a_dead_home_through_node_exporter(world):
    (folder := world.root / "textfiles").mkdir()
    dead = dead_home(world, "dead")
    configure(world, [healthy_home(world)[0], dead], guardian={"textfile": f"{folder}/fm-guardian.prom"})
    Seams(world)
    world.fm()
    exporter, server = free_address(), free_address()
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [f"{PROJECT}/prometheus/rules.yml"],
        "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [exporter]}]}],
    }
    (world.root / "prometheus.yml").write_text(json.dumps(config))
    textfiles = (
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={folder}",
    )
    storage = (f"--config.file={world.root}/prometheus.yml", f"--storage.tsdb.path={world.root}/tsdb")
    world.spawn(
        "prometheus-node-exporter", f"--web.listen-address={exporter}", *textfiles, stderr=subprocess.DEVNULL
    )
    world.spawn("prometheus", f"--web.listen-address={server}", *storage, stderr=subprocess.DEVNULL)

    def firing():
        with (
            contextlib.suppress(OSError),
            urllib.request.urlopen(f"http://{server}/api/v1/alerts", timeout=10) as reply,
        ):
            return [
                alert["labels"] for alert in json.load(reply)["data"]["alerts"] if alert["state"] == "firing"
            ]

    assert [(alert["alertname"], alert["home"]) for alert in wait_for(firing)] == [("HomeDead", str(dead))]


def test_a_pass_over_another_home_leaves_the_fleets_textfile_alone(world):
    textfile = world.root / "fm.prom"
    configure(world, [world.home()], guardian={"textfile": str(textfile)})
    world.fm()
    world.fm("--home", world.home("other"))
    assert "/main" in textfile.read_text()
