"""Words what a contract for all sizes has shown about the launches that the program has not made."""

from collections.abc import Iterator, Mapping

from ferrule.check.concrete import own_notes
from ferrule.check.expressions import Expression, joined, name, number, parse, parts, spell, substitute
from ferrule.check.findings import Finding, Rule
from ferrule.check.inference.refinement import HUGE, Refined
from ferrule.check.linker import Note


def when_broken(condition: Expression, constants: Mapping[Expression, Expression]) -> str:
    match substitute(condition, constants):
        case ("==", ("%", size, step), ("number", 0)):
            return f"{spell(size)} is no multiple of {spell(step)}"
        case (symbol, left, right):
            verb = {"==": "differs from", "<=": "exceeds", ">=": "is below"}[symbol]
            return f"{spell(left)} {verb} {spell(right)}"
    raise ValueError(condition)


def largest_number(condition: Expression) -> int:
    return max((abs(part[1]) for part in parts(condition) if part[0] == "number"), default=0)


def find_untried(refined: Refined) -> Iterator[Finding]:
    draft = refined.draft
    kernel, site = draft.first.kernel, draft.first.site
    launched = Note(site, "launched here")
    if refined.conditions and refined.fault:
        constants = {
            name(each.name): number(each.value)
            for each in draft.constants()
            if each.value is not None and each.name not in draft.extent_constants()
        }
        cases = " or ".join(when_broken(each, constants) for each in refined.conditions)
        sizes = [note for note in refined.fault.notes if note.text.startswith("with ")]
        notes = (Note(None, refined.fault.headline), *own_notes(refined.fault), *sizes, launched)
        condition = spell(joined("&&", refined.conditions))
        yield Finding(Rule.UNTRIED, kernel, f"'{kernel.name}' is wrong when {cases}", notes, site, condition=condition)

    limits = [part for limit in refined.outcome.bodies[0]["limits"] for part in map(parse, limit.split(" && ")) if part]
    # No array is large enough to overflow 64 bits.
    large = [limit for limit in limits if HUGE <= largest_number(limit) <= 1 << 33]
    if large:
        headline = f"'{kernel.name}' overflows a 32-bit index in a large launch"
        yield Finding(Rule.OVERFLOW, kernel, headline, (launched,), site, condition=spell(joined("&&", large)))
