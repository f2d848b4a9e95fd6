"""The evaluation report as one self-contained HTML page.

page.html is the template, into which page.css and page.js are inlined. This module renders the
tables. The utterances are embedded as JSON, and page.js lists, aligns and filters them.
"""

import json
from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from html import escape
from pathlib import Path
from string import Template
from urllib.parse import urlencode

from asrlm.evaluation.alignment import ERROR_KINDS
from asrlm.evaluation.formatting import format_interval, format_percent
from asrlm.evaluation.significance import ComparisonResults
from asrlm.evaluation.tables import ExtraColumns, format_cer_hint
from asrlm.evaluation.wer import SystemScore

_MAX_CONFUSIONS = 10  # For each system and kind of error.
_MAX_SPEAKERS = 500


def render_html_report(
    comparison: ComparisonResults,
    title: str,
    system_heading: str,
    extra_columns: ExtraColumns,
    initial_pair: tuple[str, str] | None,
) -> str:
    """Return the source of the page.

    `system_heading` heads the first column of the summary table, and `extra_columns` are appended
    to it. `initial_pair` is the (baseline name, system name) that the utterance list compares when
    the page opens; None selects the first and the last system.
    """
    names = list(comparison.scores)
    baseline_name, system_name = initial_pair or (names[0], names[-1])
    page_data = {
        "systems": names,
        "before": names.index(baseline_name),
        "after": names.index(system_name),
        "rows": _build_utterance_rows(comparison),
    }
    page_json = json.dumps(page_data, ensure_ascii=False, separators=(",", ":"))
    script = _read_asset("page.js")
    return Template(_read_asset("page.html")).substitute(
        title=escape(title),
        size=_format_test_set_size(comparison),
        rates=_render_summary_table(comparison, system_heading, extra_columns),
        verdicts=_render_verdicts(comparison),
        methods="".join(
            f"<dt>{escape(term)}</dt><dd>{escape(description)}.</dd>"
            for term, description in comparison.methods.items()
        ),
        speakers=_render_speaker_section(comparison),
        confusions="".join(
            _render_confusions(name, score, is_expanded=name == system_name)
            for name, score in comparison.scores.items()
        ),
        # With "<" escaped, no transcript can close the script element that contains it.
        data=page_json.replace("<", r"\u003c"),
        # The Content-Security-Policy allows only the script that has this hash.
        digest=b64encode(sha256(script.encode()).digest()).decode(),
        script=script,
        style=_read_asset("page.css"),
    )


def _read_asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _format_test_set_size(comparison: ComparisonResults) -> str:
    first_score = next(iter(comparison.scores.values()))
    counts = {
        "utterance": first_score.utterances,
        "word": first_score.words,
        "speaker": comparison.references.speaker_count,
    }
    return " · ".join(
        f"{count:,} {unit}s" if count > 1 else f"1 {unit}"
        for unit, count in counts.items()
        if count
    )


def _render_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table element. `headings` are plain text, and the cells of `rows` are HTML."""
    head = "".join(f"<th>{escape(heading)}</th>" for heading in headings)
    row_elements = []
    for row in rows:
        cells = "".join(f"<td>{cell}</td>" for cell in row)
        row_elements.append(f"<tr>{cells}</tr>")
    body = "\n".join(row_elements)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _render_filter_link(text: str, query: str, system_name: str | None = None) -> str:
    """Return a link whose URL fragment makes page.js filter the utterances by `query`.

    `query` is `speaker:NAME`, or an error `REFERENCE→HYPOTHESIS` of the system `system_name`.
    """
    parameters = {"q": query}
    if system_name is not None:
        parameters["of"] = system_name
    fragment = urlencode(parameters, errors="replace")
    return f'<a href="#{escape(fragment)}">{escape(text)}</a>'


def _render_summary_table(
    comparison: ComparisonResults, system_heading: str, extra_columns: ExtraColumns
) -> str:
    max_rate = max(
        max(score.wer, score.interval.high) if score.interval else score.wer
        for score in comparison.scores.values()
    )
    headings = [system_heading, "WER %", "", "95% interval", "Sub", "Del", "Ins", "CER %", "SER %"]
    rows = []
    for name, score in comparison.scores.items():
        cells = [
            escape(name),
            f"<b>{format_percent(score.wer)}</b>",
            _render_wer_bar(score, full_width_rate=max_rate or 1),
            format_interval(score.interval),
            f"{score.substitutions:,}",
            f"{score.deletions:,}",
            f"{score.insertions:,}",
            format_percent(score.cer),
            format_percent(score.ser),
        ]
        extra_cells = [escape(column.get(name, "")) for column in extra_columns.values()]
        rows.append(cells + extra_cells)
    return _render_table(headings + list(extra_columns), rows)


def _render_wer_bar(score: SystemScore, full_width_rate: float) -> str:
    """Return a horizontal bar for the WER, with its confidence interval as an error bar."""
    elements = f'<i style="width:{score.wer / full_width_rate:.1%}"></i>'
    interval = score.interval
    if interval and interval.high > interval.low:
        left = interval.low / full_width_rate
        width = (interval.high - interval.low) / full_width_rate
        elements += f'<u style="left:{left:.1%};width:{width:.1%}"></u>'
    return f'<div class="bar" aria-hidden="true">{elements}</div>'


def _render_verdicts(comparison: ComparisonResults) -> str:
    """Return the list items for the warnings and for the significance tests."""
    notes = []
    if comparison.references.needs_cer:
        notes.append(format_cer_hint(comparison.scores))
    for name, score in comparison.scores.items():
        if score.missing:
            notes.append(f"{len(score.missing):,} missing from {name}, counted as deletions.")

    items = [f'<li class="note">{escape(note)}</li>' for note in notes]
    for difference in comparison.differences:
        css_class = "real" if difference.significant else "chance"
        items.append(
            f'<li class="{css_class}">{escape(difference.verdict)}'
            f"<small>{escape(difference.format_statistics())}</small></li>"
        )
    return "".join(items)


def _render_speaker_section(comparison: ComparisonResults) -> str:
    """Return the table of WER by speaker, in descending order of the first system's WER."""
    if not comparison.references.speakers:
        return ""
    system_errors = [score.by_speaker for score in comparison.scores.values()]
    first_errors = system_errors[0]
    speakers = sorted(
        first_errors, key=lambda name: -first_errors[name].errors / (first_errors[name].words or 1)
    )
    rows = []
    for speaker in speakers[:_MAX_SPEAKERS]:
        query = "speaker:" + "_".join(speaker.split())
        cells = [
            _render_filter_link(speaker, query),
            f"{first_errors[speaker].utterances:,}",
            f"{first_errors[speaker].words:,}",
        ]
        rows.append(cells + [format_percent(errors[speaker].wer) for errors in system_errors])

    heading = "WER % by speaker"
    if len(speakers) > _MAX_SPEAKERS:
        heading += f", the worst {_MAX_SPEAKERS} of {len(speakers):,}"
    table = _render_table(["Speaker", "Utterances", "Words", *comparison.scores], rows)
    return f'<h2 id="speakers">{heading}</h2><div class="scroll tall">{table}</div>'


def _render_confusions(system_name: str, score: SystemScore, is_expanded: bool) -> str:
    """Return a collapsible element with one table of frequent errors for each kind of error."""
    tables = ""
    for kind in ERROR_KINDS:
        rows = []
        for pair, count in score.confusions(_MAX_CONFUSIONS, kind):
            label = " → ".join(word for word in pair if word)
            query = f"{pair.reference}→{pair.hypothesis}"
            rows.append([_render_filter_link(label, query, system_name), f"{count:,}"])
        tables += _render_table([f"{kind.title()}s", ""], rows)
    start_tag = "<details open>" if is_expanded else "<details>"
    summary = f"<summary>{escape(system_name)}</summary>"
    return f'{start_tag}{summary}<div class="kinds">{tables}</div></details>'


def _build_utterance_rows(comparison: ComparisonResults) -> list[list[object]]:
    """Return [id, speaker, reference, each system's edits] for each utterance, as page.js reads.

    An edit is (reference word index, reference word or "", hypothesis word or ""). If the systems
    select different alternatives of the reference, a fifth element holds each one's expansion.
    """
    references = comparison.references
    scores = list(comparison.scores.values())
    speakers = references.speakers or [""] * len(references.ids)
    utterance_edits = zip(*(score.edits for score in scores), strict=True)
    rows: list[list[object]] = [
        [str(utterance_id), speaker, reference, edits]
        for utterance_id, speaker, reference, edits in zip(
            references.ids, speakers, scores[0].reference_texts, utterance_edits, strict=True
        )
    ]
    for index, row in enumerate(rows):
        expansions = [score.reference_texts[index] for score in scores]
        if len(set(expansions)) > 1:
            row.append(expansions)
    return rows
