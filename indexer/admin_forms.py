"""The admin's forms for adding an ABI or a signature. They call the same code as the commands."""

from typing import Any

from django import forms
from unfold import widgets

from indexer import registry, signatures
from indexer.abi import files
from indexer.abi.types import BadAbi
from indexer.models import Chain, ContractAbi, Signature


class Styled(forms.BaseForm):
    """Gives a plain form the look of the rest of the admin."""

    _LOOKS: dict[Any, Any] = {
        forms.TextInput: widgets.UnfoldAdminTextInputWidget,
        forms.NumberInput: widgets.UnfoldAdminIntegerFieldWidget,
        forms.PasswordInput: widgets.UnfoldAdminPasswordWidget,
        forms.CheckboxInput: widgets.UnfoldBooleanSwitchWidget,
        forms.ClearableFileInput: widgets.UnfoldAdminFileFieldWidget,
        forms.Select: widgets.UnfoldAdminSelectWidget,
    }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for field in self.fields.values():
            if look := self._LOOKS.get(type(plain := field.widget)):
                field.widget = look(attrs=plain.attrs)
                field.widget.is_required = plain.is_required
                if isinstance(plain, forms.Select):
                    field.widget.choices = plain.choices


class AbiForm(Styled, forms.ModelForm):  # type: ignore[type-arg]
    contract = forms.RegexField(r"^0[xX][0-9a-fA-F]{40}$", label="Address", strip=True,
                                help_text="Of the contract; for a proxy, of its implementation.",
                                error_messages={"invalid": "Expected 0x and 40 hex digits."})  # fmt: skip
    file = forms.FileField(help_text="A bare ABI, or a Foundry, Hardhat or Truffle artifact.")

    class Meta:
        model = ContractAbi
        fields = ["chain", "contract", "file", "source", "verified"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial.setdefault("chain", Chain.objects.values_list("pk", flat=True).first())
        self.initial.setdefault("source", ContractAbi.Source.PUBLIC)

    def clean_file(self) -> files.Abi:
        try:
            return files.read_abi(self.cleaned_data["file"].read(files.MAX_FILE_BYTES + 1))
        except BadAbi as error:
            raise forms.ValidationError(str(error)) from None

    def add(self) -> ContractAbi:
        given = self.cleaned_data
        address = bytes.fromhex(given["contract"][2:])
        return registry.add(given["chain"], address, given["file"], given["source"], verified=given["verified"])[0]


class SignatureForm(Styled, forms.ModelForm):  # type: ignore[type-arg]
    signature = forms.CharField(help_text="As in transfer(address,uint256), or: event Paused(address)")
    expected = forms.CharField(label="Selector", required=False, help_text="If given, the signature must hash to it.")

    class Meta:
        model = Signature
        fields = ["signature", "expected"]

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        try:
            if "signature" in given:
                given["fragment"] = files.read_signature(given["signature"], given.get("expected") or None)
        except BadAbi as error:
            raise forms.ValidationError({"signature": str(error)}) from None
        return given

    def add(self) -> Signature:
        fragment = self.cleaned_data["fragment"]
        signatures.add([fragment], "submitted")
        return Signature.objects.get(selector=fragment.selector, text=fragment.declaration)
