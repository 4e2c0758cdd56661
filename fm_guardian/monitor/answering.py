"""The rules for answering an agent that runs: what is offered, what is refused, and when we deny. Pure."""

from collections.abc import Sequence

from fm_guardian.agents.request import AgentRequest, DialogKind, Effect
from fm_guardian.agents.states import AgentState, AgentStatus, StateCause
from fm_guardian.host.clock import Instant
from fm_guardian.settings import Settings
from fm_guardian.store.agent_rows import RestorePlan
from fm_guardian.store.cards import DENY, Deed, Offer
from fm_guardian.store.requests import Request, RequestKind

NOBODY_IS_HERE = (
    "This is an automatic message. Nobody is here to approve that step, so it was denied. Leave it undone, "
    "and do not try to reach the same result in another way. Go on with whatever else you can."
)
DENIALS_A_NIGHT, _NIGHT = 3, 12 * 3600
_MOST_TEXT = 8192  # characters of a dialog that are kept for a phone; no channel takes as many


def problem_of(effect: Effect, detail: str) -> str:
    """What whoever gave an answer is told, unless it was done."""
    return {
        Effect.DONE: "",
        Effect.NONE: f"nothing was done, because {detail or 'it was withdrawn, or could not be stored'}",
        Effect.UNCONFIRMED: f"it may have been sent, and is not confirmed: {detail}",
        Effect.OVERTAKEN: f"another answer came first: {detail}",
    }[effect]


def refusal(request: Request, stop_id: str, answered: str, *, has_ended: bool) -> str:
    """Why it is refused without a look at the pane. The action itself checks the digest of a dialog."""
    if has_ended:
        return "it has ended"
    if request.stop and request.stop == answered:
        return "that has had its answer"
    is_for_stop = request.kind in (RequestKind.SAY, RequestKind.CONTINUE, RequestKind.INTERRUPT)
    return "it has gone on since" if is_for_stop and request.stop not in ("", stop_id) else ""


def recent(denials: Sequence[Instant], now: Instant) -> tuple[Instant, ...]:
    return tuple(each for each in denials if now.since(each) < _NIGHT)


def may_deny(status: AgentStatus, answered: str, denials: Sequence[Instant], settings: Settings) -> bool:
    """Whether `agents.deny_after` applies. `denials` are tonight's."""
    request = status.request
    if not (request and settings.deny_after) or settings.dry_run or len(denials) >= DENIALS_A_NIGHT:
        return False
    return request.kind is DialogKind.PERMISSION and request.digest != answered


def deeds_for(request: AgentRequest) -> tuple[Deed, ...]:
    is_plan = request.kind is DialogKind.PLAN
    no = DENY._replace(label="Reject") if is_plan else DENY
    if request.doubt:
        return (no,)
    if request.kind is DialogKind.QUESTION:
        return tuple(Deed(label, RequestKind.OPTION, label) for label in request.options)
    return Deed("Approve" if is_plan else "Allow", RequestKind.ALLOW), no


def offer_for(
    fingerprint: str, status: AgentStatus, stop_id: str, plan: RestorePlan | None, *, is_owed: bool
) -> Offer | None:
    """What a person can do from a phone. `is_owed`: it is idle, and we could not continue it."""
    offer, go_on = Offer(fingerprint, stop_id), Deed("Continue", RequestKind.CONTINUE)
    if status.ended:
        if plan is None or plan.is_under_way:
            return None
        restore = (Deed("Restore", RequestKind.RESTORE),) if plan.can_be_asked_for else ()
        return offer._replace(deeds=(*restore, Deed("Forget", RequestKind.FORGET)))
    if request := status.request:
        if len(request.text) > _MOST_TEXT:
            request = request._replace(doubt="it is too long to show whole")
        return Offer(
            fingerprint, request.digest, deeds_for(request), request.text[:_MOST_TEXT], request.doubt
        )
    if status.cause in (StateCause.NO_PROGRESS, StateCause.LOOP):
        return offer._replace(deeds=(Deed("Interrupt", RequestKind.INTERRUPT),))
    if status.waits_for_reply:
        return offer._replace(deeds=(go_on,), request=status.quote, takes_text=True)
    if status.failed or (is_owed and status.state is AgentState.IDLE):
        return offer._replace(deeds=(go_on,), takes_text=True)
    return offer._replace(takes_text=True) if status.state is AgentState.IDLE else None
