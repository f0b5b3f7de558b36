"""Writes reference.md from the docstrings: `python3 run docs.reference`. A test checks that the page is current."""

import inspect
import re
import textwrap
from pathlib import Path

import keyaki as ky
from keyaki.catalog import ESTIMATORS
from keyaki.explain.explanation import Explanation
from keyaki.linear.summary import Summary
from keyaki.selection.comparison import Comparison

PAGE = Path(__file__).with_name("reference.md")
OPENING = """# Reference

Every public name, from its docstring; `python3 run docs.reference` writes this page. What several estimators share is
described at the first of them. All also have scikit-learn's `get_params`, `set_params` and `score`.
"""
CHAPTERS = {
    "Functions": [each for name in ky.__all__ if inspect.isfunction(each := getattr(ky, name))],
    "Estimators": [kind for name, kind in ESTIMATORS.items() if name in ky.__all__],
    "Results": [Comparison, Explanation, Summary],
    "Plots": [getattr(ky.plots, name) for name in ky.plots.__all__],
}


def call(name, function):
    """Its signature, without types."""
    given = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def methods(kind):
    """(call, description) for each that keyaki gives it. Some exist only for regressors, or with probabilities."""
    model = kind(**{"probability": True} if "probability" in call("", kind) else {}) if hasattr(kind, "fit") else kind
    for name, member in inspect.getmembers(kind, inspect.isfunction):
        is_ours = member.__module__.startswith("keyaki.") and not name.startswith(("_", "set_"))
        if is_ours and member.__doc__ and hasattr(model, name):
            yield call(name, member), member.__doc__


def entries(section):
    """(names, description) for each entry of a section such as Parameters."""
    for head, body in re.findall(r"^(\S.*)((?:\n .*)*)", section, re.MULTILINE):
        names, _, form = head.partition(" : ")
        yield names, f"({form}) {body}" if form else body


def as_text(prose):
    """With the marks that Markdown would obey escaped, outside code."""
    return re.sub(r"(`[^`]*`)|[*<]", lambda match: match[1] or f"\\{match[0]}", prose)


def as_block(paragraph):
    """An example or an aligned table keeps its lines."""
    language = "py" if paragraph.startswith(">>>") else "text" if "    " in paragraph else None
    return f"```{language}\n{paragraph}\n```" if language else as_text(paragraph)


def listed(title, items, owner, first_owners):
    """Bullets for the items that are new, and one for each earlier owner of the others."""
    bullets, shared = [], {}
    for names, text in items:
        text = " ".join(text.split())
        if (first := first_owners.setdefault((names, text), owner)) == owner:
            bullets.append(f"`{names}` {as_text(text)}")
        else:
            shared.setdefault(first, []).append(f"`{names.partition('(')[0]}`")
    bullets += [f"As for [{first}](#{first.lower()}): {', '.join(names)}" for first, names in shared.items()]
    lines = [textwrap.fill(f"- {bullet}", 120, subsequent_indent="  ", break_on_hyphens=False) for bullet in bullets]
    return [f"**{title}**", "\n".join(lines)] if lines else []


def describe(thing, chapter, first_owners):
    name = f"plots.{thing.__name__}" if chapter == "Plots" else thing.__name__
    opening, *sections = re.split(r"\n(\w+)\n-{4,}\n", inspect.cleandoc(thing.__doc__))
    blocks = [f"### {name}"]
    if chapter != "Results":
        blocks.append(f"```py\n{textwrap.fill(call(name, thing), 116, subsequent_indent='    ')}\n```")
    blocks += map(as_block, opening.strip().split("\n\n"))
    for title, section in zip(sections[::2], sections[1::2], strict=True):
        blocks += listed(title, entries(section), name, first_owners)
    return blocks + (listed("Methods", methods(thing), name, first_owners) if inspect.isclass(thing) else [])


def page():
    blocks = [OPENING.strip()]
    for chapter, things in CHAPTERS.items():
        first_owners = {}
        blocks.append(f"## {chapter}")
        blocks += [block for thing in things for block in describe(thing, chapter, first_owners)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
