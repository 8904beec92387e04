"""Questions are functions of a fitted model and some rows, so they can be asked after the fit."""

import pytest
from support import close, study

import logitkit
from logitkit.features import catalogue
from logitkit.inference.comparisons import Comparisons
from logitkit.inference.questions import FittedModel, answer, measure
from logitkit.model.fitting.equation import build_equation
from logitkit.model.preparation.reading import prepare_dataset
from logitkit.model.preparation.training import Training

QUESTIONS = {"effects": True, "risks": "g", "contrast": "g=top:mid,a=1"}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a * g + spline(b, 3)", {}),
        ("y ~ a + g", {"cluster": "site", "sampling_weights": "w"}),
        ("grade ~ a + g", {"ordinal": True}),
        ("y ~ a + g + (1 | site)", {}),
    ],
)
def test_answers_after_the_fit_are_those_given_during_it(formula, options):
    frame = study()
    plain = catalogue.make_request(frame, formula, None, options)
    with prepare_dataset(plain) as dataset:
        training, estimate, _ = catalogue.make_procedure(plain.spec).estimate(dataset, True)
        model = FittedModel(estimate, build_equation(training, estimate), optimum=None)

    later = catalogue.make_request(frame.copy(), formula, None, options | QUESTIONS)
    asked = later.spec.inference
    with prepare_dataset(later) as dataset:
        rows = Training.of(dataset, later.spec.method, degree=1)
        comparisons = Comparisons.of(dataset, model.equation.design, asked)
        measured = measure(model, rows, comparisons, asked, conventional=False)
    answers = answer(model, measured, comparisons, asked)

    during = logitkit.fit(frame, formula, **options, **QUESTIONS).results.estimates
    for kind in ["effects", "risks", "contrasts"]:
        assert len(answers.estimates[kind]) == len(during[kind]) > 0
        for found, expected in zip(answers.estimates[kind], during[kind], strict=True):
            close([found.estimate, found.se], [expected.estimate, expected.se])
