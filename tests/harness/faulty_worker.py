"""A worker with one fault put in on purpose: python faulty_worker.py FAULT."""

import runpy
import sys

from activities import addition, etcd
from offramp.kube import pods
from offramp.rules import admission, departure
from workflows.removal import Removal


async def nothing(*_):
    return False


def no_leader_transfer():
    etcd._move_leadership_away = nothing


def member_before_drain():
    Removal._drain, Removal._remove_member = Removal._remove_member, Removal._drain
    Removal._detach_volumes = nothing


def no_quorum_check():
    admission.why_member_must_stay = departure.why_plan_no_longer_holds = lambda *_: None


def no_uid_precondition():
    pods._only = lambda pod: {}


def second_create():
    remembered = addition._joining

    async def forgetful(*arguments, **changes):
        return (await remembered(*arguments, **changes)).but(asked=False)

    addition._joining = forgetful


globals()[sys.argv.pop()]()
runpy.run_module("worker", run_name="__main__")
