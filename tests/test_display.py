from datetime import UTC, datetime

from markdown_it import MarkdownIt

from offramp.model.blocker import Blocker
from offramp.model.status import Override, Status
from workflows.runtime.display import details

NOW = datetime(2026, 1, 1, tzinfo=UTC)
MARKUP = "![x](https://example.com/a.png) <b>`*bold*`</b>\n# heading"


def rendered(**fields):
    fields = {"kind": "removal", "cluster": "c", "target": "n", "step": "drain"} | fields
    status = Status(workflow_id="w", summary="s", started_at=NOW, **fields)
    return MarkdownIt().render(details(status))


def test_users_text_stays_text_in_the_ui():
    blocker = Blocker(kind="hook", name="a`b", message=MARKUP, remedy=MARKUP)
    page = rendered(
        message=MARKUP,
        blockers=[blocker],
        overrides=[Override(at=NOW, what="abort", by=MARKUP, reason=MARKUP)],
    )
    assert not any(tag in page for tag in ("<img", "<a ", "<b>", "<em>", "<h1>"))
    assert page.count("![x](https://example.com/a.png) &lt;b&gt;`*bold*`&lt;/b&gt; # heading") == 5


def test_a_remedys_commands_can_be_pasted():
    remedy = "Force it: offramp set cp-1 --on-drain-timeout force. Or: offramp abort cp-1"
    page = rendered(
        blockers=[Blocker(kind="limit", name="drainTimeout", message="m", remedy=remedy)]
    )
    assert "<code>offramp set cp-1 --on-drain-timeout force</code>" in page
    assert "<code>offramp abort cp-1</code>" in page


def test_a_release_is_offered_only_where_it_does_something():
    blockers = [Blocker(kind="provider", name="create", message="no machine yet")]
    assert "<code>release</code>" in rendered(kind="addition", blockers=blockers)
    assert "release" not in rendered(kind="rollout", blockers=blockers)
