"""The table of incident kinds."""

import graphlib

import grimp
import pytest

from fm_guardian.alarms import kinds
from fm_guardian.alarms.kinds import Owner, Urgency


def test_each_service_owns_the_kinds_that_it_has_always_stored():
    assert kinds.owned_by(Owner.WATCHER) == ("watcher-cannot-write",)
    assert kinds.owned_by(Owner.KEEPER) == ("watcher-keeper",)
    assert kinds.owned_by(Owner.AWAY_DAEMON) == ("away-undelivered", "away-cannot-write", "away-watcher")


def test_a_member_of_a_family_keeps_its_subject():
    kind = kinds.with_subject(kinds.UNIT, "fm-guardian-watcher@unit-1.service")
    assert kind == "unit-fm-guardian-watcher@unit-1.service"
    assert kinds.look_up(kind).owner == Owner.UNIT
    assert kinds.subject_of(kind) == "fm-guardian-watcher@unit-1.service"
    assert kinds.subject_of(kinds.STORE_CORRUPT) == ""


@pytest.mark.parametrize(
    ("kind", "owner"), [("later-x", None), ("", None), ("unit", None), ("away-later", Owner.AWAY_DAEMON)]
)
def test_a_kind_from_another_release_is_urgent_and_inhibits_nothing(kind, owner):
    row = kinds.look_up(kind)
    assert (row.owner, row.urgency, row.inhibits) == (owner, Urgency.URGENT, ())


def test_an_incident_inhibits_only_the_kinds_in_its_row():
    assert kinds.is_inhibited(kinds.LAPSED, ["unit-x.service"])
    assert kinds.is_inhibited(kinds.FILES, [kinds.DEAD, kinds.AWAY_CANNOT_WRITE])
    assert not kinds.is_inhibited(kinds.DEAD, ["unit-x.service", kinds.WATCHER_CANNOT_WRITE])


def test_the_modules_of_alarms_import_each_other_in_no_circle():
    graph = grimp.build_graph("fm_guardian", cache_dir=None)
    modules = graph.find_children("fm_guardian.alarms")
    graphlib.TopologicalSorter(
        {each: graph.find_modules_directly_imported_by(each) for each in modules}
    ).prepare()
