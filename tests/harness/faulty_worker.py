"""A worker with one fault put in on purpose: python faulty_worker.py FAULT."""

import runpy
import sys

from activities.node import addition, cordon, etcd
from offramp.kube import pods
from offramp.rules.node import admission, last_checks
from worker.group_controller import GroupController
from workflows.node import removal


async def nothing(*_):
    return False


def no_leader_transfer():
    etcd.move_leadership_away = nothing


def member_before_drain():
    removal.drain_and_detach_volumes = removal.remove_etcd_member
    cordon.why_drain_no_longer_holds = lambda *_: None


def no_quorum_check():
    admission.why_member_must_stay = last_checks.why_plan_no_longer_holds = lambda *_: None


def no_uid_precondition():
    pods._only = lambda pod: {}


def second_create():
    async def never_found(*_):
        return None

    addition._find_existing = never_found


def controller_breaks_once():
    async def breaks(controller):
        GroupController.reconcile = reconcile
        raise ZeroDivisionError

    reconcile, GroupController.reconcile = GroupController.reconcile, breaks


globals()[sys.argv.pop()]()
runpy.run_module("worker", run_name="__main__")
