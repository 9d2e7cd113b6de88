"""The changes to what workflows do, each of which a run from before it must not take.

Runs of 0.1 and 0.2 may still be open, and Temporal replays them, so none of these can go yet.
"""

# Since 0.2.
AWAITS_SHUTDOWN = "await-shutdown"
CONTINUES_IN_ANY_STEP = "continue-as-new-in-any-step"
CONTROLS_KEEP_BLOCKERS = "controls-keep-blockers"
NOTIFICATIONS_HOLD_NOTHING = "notifications-hold-nothing"
NOTIFIES_AGAIN = "notify-again"
NOTIFIES_IF_DUE = "notify-if-due"
ONE_RESUME_EACH = "one-resume-each"
SHORT_IDS = "short-ids"

# Since 0.3.
EVERY_WAIT_ENDS = "every-wait-ends"
FETCHES_BEFORE_THE_DRAIN = "fetch-before-the-drain"
HOOKS_KEEP_THEIR_NAMES = "hooks-keep-their-names"
LEFT_AS_IT_IS_IS_INCOMPLETE = "left-as-it-is-is-incomplete"
RETURN_GIVES_UP_AN_UPGRADE = "return-gives-up-an-upgrade"
