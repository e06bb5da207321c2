"""A distribution as HTML for a notebook."""

from jinja2 import Environment

from lmchoice.answers.distribution import LOW_MASS, Distribution
from lmchoice.views import wording

_PAGE = Environment(autoescape=True).from_string("""
<div style="font: 13px sans-serif; max-width: 42em">
  <div style="opacity: .7">{{ wording.provenance(d) }}<br>{{ wording.setting(d) }}</div>
  <p><b>{{ wording.headline(d) }}</b><br>{{ wording.counts(d) }}<br>{{ wording.precision(d) }}</p>
  {% for option, joint, share, ends in bars %}
  <div style="display: flex; gap: .6em; align-items: center">
    <bdi style="width: {{ label }}ch; text-align: right; overflow-wrap: anywhere">{{ option }}</bdi>
    <span style="flex: 1; position: relative; height: 1.3em">
      <span style="position: absolute; inset: 2px auto;
                   background: {{ '#8c959f' if loop.last and chart.other else '#4878a8' }};
                   width: {{ '%.2f' % (100 * joint / chart.longest) }}%"></span>
      {% if share %}
      <span style="position: absolute; inset: 0 auto; border-left: 2px solid #d9822b;
                   left: {{ '%.2f' % (100 * chart.uniform / chart.longest) }}%"></span>
      {% endif %}
    </span>
    <span style="width: 4em; text-align: right">{{ wording.percent(joint) }}</span>
    {% if chart.other %}
    <span style="width: 7.5em">{{ share and share ~ ' of valid' }}</span>
    {% endif %}
    {% if bars[0].ends %}<span style="width: 8.5em; opacity: .7">{{ ends }}</span>{% endif %}
  </div>
  {% endfor %}
  {% if bars %}
  <p style="opacity: .7">{{ 'At the line,' if chart.uniform else 'Bars are' }} {{ chart.key }}.</p>
  {% endif %}
  {% if low and wording.missed(d) %}
  <p>Most replies are none of the options. They begin:
    {% for share, text in wording.missed(d) %}{{ text }}
    ({{ wording.percent(share) }}){{ '.' if loop.last else '; ' }}{% endfor %}</p>
  {% endif %}
  {% if d.smaller_budgets %}<pre>{{ wording.curve(d) | join('\n') }}</pre>{% endif %}
  {% if d.estimate %}<pre style="white-space: pre-wrap">{{ wording.examples(d) | join('\n') }}</pre>
  {% endif %}
  {% for note in wording.audited(d) + wording.notes(d) %}<p>{{ note }}</p>{% endfor %}
</div>
""")


def to_html(d: Distribution) -> str:
    chart = wording.chart(d)
    bars = [*chart.bars] if chart else []
    if chart and chart.other:
        bars.append(wording.Bar(wording.OTHER_REPLIES, chart.other, "", ""))
    return _PAGE.render(
        d=d,
        wording=wording,
        bars=bars,
        chart=chart,
        label=min(30, max((len(bar.label) for bar in bars), default=0) + 2),
        low=d.valid_mass < LOW_MASS and not d.question.open,
    )
