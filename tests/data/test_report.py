"""Verdicts and their diagnostics."""

import pytest

from fpmscope.data.report import Diagnostic, DiagnosticCode, Verdict

VALUES = {
    "count": 2,
    "total": 9,
    "fraction": 0.2,
    "residual": 0.4,
    "dark_field": 0.6,
    "thickness_um": 40,
    "exponent": 2.2,
    "factor": 1.2,
    "na": 0.12,
    "nominal_na": 0.1,
    "period_um": 30,
    "positions": [1, 4],
    "frame_numbers": [*range(1, 11)],
}


@pytest.mark.parametrize("code", DiagnosticCode)
def test_every_code_has_advice_and_survives_serialisation(code):
    diagnostic = Diagnostic(code=code, severity="doubtful", colours=["red"], values=VALUES)
    verdict = Verdict.from_diagnostics([diagnostic], ["red", "green"], 1.5)
    assert verdict.status == "doubtful" and verdict.advice[0].startswith("In red: ")
    assert Verdict.model_validate_json(verdict.model_dump_json()) == verdict


def test_the_status_is_the_highest_severity():
    diagnostics = [
        Diagnostic(code=DiagnosticCode.SATURATED, severity=severity, values=VALUES)
        for severity in ("good", "failed", "doubtful")
    ]
    assert Verdict.from_diagnostics(diagnostics, ["red"], 1.5).status == "failed"
    verdict = Verdict.from_diagnostics([], ["red"], 1.5)
    assert verdict.status == "good" and "1.50 µm." in verdict.summary


def test_a_format_1_verdict_keeps_its_sentences():
    verdict = Verdict.model_validate({"status": "failed", "summary": "No.", "advice": ["Retry."]})
    assert (verdict.summary, verdict.advice, verdict.diagnostics) == ("No.", ["Retry."], [])
