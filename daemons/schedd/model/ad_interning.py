"""Jobs that are submitted one by one are mostly alike, so what they have in common is kept once."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd

_MOST_MODELS = 256


class Sharing:
    def __init__(self) -> None:
        self._models: dict[tuple[object, ...], ClassAd] = {}

    def compact(self, ad: ClassAd) -> ClassAd:
        """An equal ad. That of a one-job cluster holds only how it differs from an earlier one."""
        attributes = ad.own()
        if attributes.get("TotalSubmitProcs") != 1:
            return ClassAd(attributes)
        kind = (attributes.get("User"), *attributes)
        if model := self._models.get(kind):
            pairs = zip(attributes.items(), model.stored.values(), strict=True)
            # To Python, 1, 1.0 and True are equal.
            own = {name: mine for (name, mine), its in pairs if mine != its or type(mine) is not type(its)}
            if len(own) <= len(attributes) // 3:
                return ClassAd(own, model)
        if len(self._models) >= _MOST_MODELS:
            self._models.clear()
        model = self._models[kind] = ClassAd(attributes)
        return ClassAd({}, model)
