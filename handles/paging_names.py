"""What APIs call their paging members, in lower case and without punctuation."""

import re

_CURSOR = "(cursor|token|marker|key|link|url|uri|href|offset|id|number)"
# True means that there is more, and false that this is the last page.
HAS_MORE = re.compile(
    r"has(more|next)(page|pages|items|results|rows|records|data)?"
    r"|more(items|results|rows|records|data|pages)?(available|remaining|incollection)?"
)
# The opposite. `last` and `done` also have other meanings, so alone they prove no end.
IS_LAST = re.compile(r"is(last|complete)(page)?|lastpage|last|done|complete")
TRUNCATED = re.compile(
    r"\w*truncated|(is)?(partial|incomplete|capped|sampled)(results?|data|search)?|timedout"
    r"|terminatedearly|limit(reached|exceeded)|exceeded\w*limit|has(previous|prev|before)(page)?"
)
OMITTED = re.compile(r"(omitted|truncated)(items?|rows?|results?)?(count)?|remainingitemcount")
OTHER_PAGE = re.compile(
    rf"(odata)?(next|previous|prev)(page|records|results)?{_CURSOR}?"
    rf"|(next)?continuation{_CURSOR}?|continue|lastevaluatedkey"
)
OFFSET = re.compile(r"(page|result|row|start|sysparm)?offset|skip|startat|startrow")
PAGE_NUMBER = re.compile(r"(current)?page(number|num|no)?|start(index|position|record)")
PAGE_COUNT = re.compile(r"(total|nb)pages|lastpage")
# A document has these too, so they count only beside a page number.
OTHER_PAGE_COUNT = re.compile(r"(num|numberof)?pages|pagecount")
TOTAL = re.compile(
    r"total(count|items|results|rows|records|hits|elements|entries|matches|rowcount)?"
    r"|odatacount|nbhits|numfound"
)
OTHER_COUNT = re.compile(r"count|matched|resultsizeestimate")
CURSOR_ARGUMENT = re.compile(
    r"\w*cursor(mark)?|(next)?(page|continuation|next|pagination|skip)token|marker|scrollid"
    r"|(starting|start|search|page)after|(ending|page)before|exclusivestartkey"
)
# These may be a position in the list, or a filter such as a date.
MAYBE_POSITION = re.compile(
    r"(after|before|start|from)(id|key)?|(since|max|offset)id|pageindex|offset|bookmark"
)
# Objects that describe the list beside them.
PAGING = re.compile(
    r"(response|result|search)?(meta|metadata|info|information)|pag(e|er|ing|ination|eable)(info)?"
    r"|links|cursors?|summary"
)
# A record, such as an order or a task, means something else by the ambiguous names,
# unless it also has a member that only a page would.
RECORD_MARKERS = re.compile(r"id|uuid|title")
AMBIGUOUS = re.compile(r"total|count|done|(is)?complete|last|next|previous|prev|page")
PAGE_MARKERS = re.compile(
    rf"limit|perpage|pagesize|maxresults|pag(ing|ination|einfo)|{HAS_MORE.pattern}"
    rf"|{OFFSET.pattern}|{PAGE_COUNT.pattern}"
)
MONEY = re.compile(r"currency|subtotal|tax")
