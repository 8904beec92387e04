"""Results that show as their summary, in a console and in a notebook."""

from logitkit.document import Section, format_text
from logitkit.output.report import page


class Summary(str):
    """Text that a console shows as it is, and a notebook as tables."""

    sections: list[Section]

    @classmethod
    def of(cls, sections: list[Section]) -> "Summary":
        """Return the sections' text, which keeps the sections for a notebook to show."""
        text = cls(format_text(sections).rstrip("\n"))
        text.sections = sections
        return text

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return page.render_fragment(self.sections)


class Shown:
    """A base for results, which a console or a notebook then shows by their `summary`."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
