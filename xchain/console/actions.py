"""The console's actions: what each asks, and which permission it needs."""

from functools import partial
from typing import Any

from django import forms
from django.db.models import Sum
from unfold.widgets import UnfoldAdminTextInputWidget

from indexer import chains, stages
from indexer.admin_forms import Styled
from indexer.models import Block, Chain
from sync import standing
from sync.evm.dataset import stream_of
from sync.records import Stream
from xchain import operations
from xchain.console import work
from xchain.console.tasks import Work
from xchain.core import keys, presence
from xchain.core.errors import XchainError
from xchain.core.http import check_url
from xchain.core.redaction import redact

_MOST_SUMMED = 50_000  # blocks whose transactions a preview counts


def _block(label: str, help_text: str, lowest: int = 0, *, required: bool = False) -> forms.IntegerField:
    return forms.IntegerField(
        label=label, help_text=help_text, min_value=lowest, max_value=keys.MAX_BLOCK + lowest, required=required
    )


class Action(Styled, forms.Form):
    label: str
    about: str
    permission: str
    heavy = False

    def plan(self, **given: Any) -> tuple[str, Work]:
        """The task's title, and its work."""
        raise NotImplementedError

    def preview(self) -> dict[str, Any] | None:
        """What the operator must see before it starts."""
        return None


class _Forgetful(UnfoldAdminTextInputWidget):  # type: ignore[misc]
    def format_value(self, value: Any) -> None:
        """A URL may hold a key, so it is never sent back."""


class AddChain(Action):
    label, permission = "Add a chain", "xchain.connect_chain"
    about = "The chain id comes from the node. If that chain is here already, this URL replaces its present ones."

    url = forms.CharField(
        label="JSON-RPC URL",
        max_length=2000,
        help_text="It is stored whole. Only its host and port are ever shown.",
        widget=_Forgetful({"autocomplete": "off", "placeholder": "https://", "spellcheck": "false", "autofocus": True}),
    )
    first = _block("First block", "History is filled from here. Empty: from genesis.")
    rate_limit = forms.IntegerField(
        min_value=0, max_value=10**9, required=False, help_text="Calls a second to the node. Empty: no limit."
    )
    core_only = forms.BooleanField(required=False, help_text="Stop at blocks, transactions, logs and token transfers.")

    def clean_url(self) -> str:
        try:
            return check_url(self.cleaned_data["url"], "http", "https")
        except XchainError as error:
            raise forms.ValidationError(f"That is not a node's URL: {error}.") from None

    def plan(self, **given: Any) -> tuple[str, Work]:
        skipped = list(stages.BY_NAME) if given["core_only"] else None
        choices = chains.Choices(rate_limit=given["rate_limit"], start=given["first"], skipped=skipped)
        return f"Add the chain at {redact(given['url'])}", partial(work.connect, given["url"], choices)


class _Targeted(Action):
    takes_streams = False

    target = forms.ChoiceField(label="Chain", error_messages={"invalid_choice": "There is no such chain here."})

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.names = {str(stream_of(chain.chain_id)): str(chain) for chain in Chain.objects.order_by("ordinal")}
        if self.takes_streams and (others := standing.of_all(presence.live()).keys() - self.names.keys()):
            self.names |= {name: name for name in sorted(others)}
            self.fields["target"].label = "Chain or stream"
        self.fields["target"].choices = self.names.items()  # type: ignore[attr-defined]

    @property
    def name(self) -> str:
        return self.names[self.cleaned_data["target"]]

    @property
    def stream(self) -> Stream:
        return Stream.parse(self.cleaned_data["target"])

    @property
    def chain_id(self) -> int:
        return int(self.stream.chain)


class Pause(_Targeted):
    label, permission = "Pause", "xchain.pause_chain"
    about = "The chain is no longer followed, by any process. What is indexed is still served."

    def plan(self, **given: Any) -> tuple[str, Work]:
        return f"Pause {self.name}", partial(work.set_paused, self.chain_id, True)


class Resume(_Targeted):
    label, permission = "Resume", "xchain.pause_chain"
    about = "The chain is followed again, from where it stopped."

    def plan(self, **given: Any) -> tuple[str, Work]:
        return f"Resume {self.name}", partial(work.set_paused, self.chain_id, False)


class Retry(_Targeted):
    label, permission = "Retry parked blocks", "xchain.backfill_chain"
    about = "Blocks that kept failing are tried again at once."

    def plan(self, **given: Any) -> tuple[str, Work]:
        return f"Retry the parked blocks of {self.name}", partial(work.retry, self.chain_id)


class Backfill(_Targeted):
    label, permission, heavy = "Backfill", "xchain.backfill_chain", True
    about = "Indexes what is missing in a range of blocks, with the chain's stages."

    first = _block("First block", "Empty: the node's earliest.")
    last = _block("Last block", "Empty: the node's head.")

    def clean_last(self) -> int | None:
        last: int | None = self.cleaned_data["last"]
        if last is not None and last < (self.cleaned_data.get("first") or 0):
            raise forms.ValidationError("It lies below the first block.")
        return last

    def plan(self, **given: Any) -> tuple[str, Work]:
        first, last = given["first"], given["last"]
        title = f"Backfill {self.name} from block {first or 0} to {'the head' if last is None else last}"
        return title, partial(work.backfill, self.chain_id, first, last)


class RollBack(_Targeted):
    label, permission, takes_streams = "Roll back", "xchain.roll_back", True
    about = "Removes everything above a block, and clears a halt. You will see what would go before anything does."

    keep = _block("Last block to keep", "-1 keeps none.", -1, required=True)

    def preview(self) -> dict[str, Any]:
        owner, keep = work.owner_of(self.stream), self.cleaned_data["keep"]
        doomed = operations.above(owner, keep)
        seen: dict[str, Any] = {"owner": owner, "keep": keep, "blocks": sum(map(len, doomed)), "refills": True}
        seen["ranges"] = [(span[0], span[-1]) for span in doomed]
        if isinstance(owner, Chain):
            seen |= {"halt": owner.halt, "refills": bool(owner.leader or owner.halt) and not owner.paused}
            if seen["blocks"] <= _MOST_SUMMED:
                blocks = Block.objects.filter(pk__range=owner.bounds(keep + 1))
                seen["transactions"] = blocks.aggregate(sum=Sum("transaction_count"))["sum"] or 0
        return seen

    def plan(self, **given: Any) -> tuple[str, Work]:
        return f"Roll {self.name} back to block {given['keep']}", partial(work.roll_back, self.stream, given["keep"])


class Verify(_Targeted):
    label, permission, takes_streams, heavy = "Verify", "xchain.verify", True, True
    about = "Checks every stored row against its block's hashes again. It changes nothing."

    skip_senders = forms.BooleanField(
        required=False, help_text="Do not recover senders from signatures: it is quicker."
    )

    def plan(self, **given: Any) -> tuple[str, Work]:
        return f"Verify {self.name}", partial(work.verify, self.stream, not given["skip_senders"])


class ClearHalt(_Targeted):
    label, permission, takes_streams = "Clear the halt", "xchain.clear_halt", True
    about = "The replica goes on, and dropped sources get another chance. It halts again if the cause remains."

    def plan(self, **given: Any) -> tuple[str, Work]:
        return f"Clear the halt of {self.name}", partial(work.clear_halt, self.stream)


ACTIONS: dict[str, type[Action]] = {
    "add-chain": AddChain,
    "pause": Pause,
    "resume": Resume,
    "retry": Retry,
    "backfill": Backfill,
    "roll-back": RollBack,
    "verify": Verify,
    "clear-halt": ClearHalt,
}
