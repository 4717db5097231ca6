"""Each rule looks at a graph and yields its findings."""

_OTHERWISE = " If that does not help: "


def fix_or(by_hand: str, fix: str = "Run fix.") -> str:
    """Returns the advice for a problem that `fix` removes in some graphs only."""
    return f"{fix}{_OTHERWISE}{by_hand}"


def advice_after_fix(advice: str) -> str:
    """Returns the part of an advice that is left once `fix` has tried."""
    return advice.rpartition(_OTHERWISE)[2]
