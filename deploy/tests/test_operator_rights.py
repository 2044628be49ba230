"""The operator's chart. It goes by what the operator has done in the tests before these."""

from harness.cluster import Cluster
from harness.namespace import Namespace
from harness.operator import CHART, NAME


def test_the_chart_is_clean(namespace: Namespace) -> None:
    assert "0 chart(s) failed" in namespace.helm("lint", "--strict", CHART)


def test_it_has_used_every_right_that_it_has_and_lacked_none(
    cluster: Cluster, namespace: Namespace
) -> None:
    used = set()
    for entry in cluster.control_plane.audit():
        if entry["user"]["username"].endswith(f":{NAME}") and "objectRef" in entry:
            target, code = entry["objectRef"], entry["responseStatus"]["code"]
            resource = "/".join(filter(None, [target["resource"], target.get("subresource")]))
            used.add((resource, entry["verb"]))
            # A patch that makes an object needs both.
            if code == 201:
                used.add((resource, "create"))

    namespace.helm("install", NAME, CHART)
    rules = namespace.get("roles", NAME)["rules"]
    assert used == {
        (it, verb) for rule in rules for it in rule["resources"] for verb in rule["verbs"]
    }
